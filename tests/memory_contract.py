"""What must hold of memory limits, whether the driver is our fake or a real one. Both give a `node` fixture."""

import pytest

from tests.fake_cuda.boxes import MIB

GRAPHS = ("graph", "graph-upload", "graph-node", "graph-node2", "graph-node3", "captured")
SINCE = {"graph-node": 12020, "graph-node2": 12030, "graph-node3": 13040}
KINDS = ("plain", "managed", "pitch", "array", "array3d", "mipmap", "handle", "async", "default-pool", "pool", *GRAPHS)
ROUTES = [(way, *twins) for way in ("direct", "dlsym", "default", "proc11", "proc12") for twins in ((), ("twins",))]


class MemoryContract:
    @pytest.mark.parametrize("route", ROUTES, ids="-".join)
    def test_every_kind_of_allocation_is_charged_refused_and_credited_by_every_route(self, node, route):
        client = node.box(3000).start(*route)
        room = client.free_mib()
        for kind in (kind for kind in KINDS if SINCE.get(kind, 0) <= client.do("version")[0]):
            thing = client.alloc(1280, kind)
            assert (kind, client.free_mib()) == (kind, room - 1280)
            client.do("free", thing)
            assert (kind, client.free_mib()) == (kind, room)

            ballast = client.alloc(room - 1278)
            assert client.refuses(1280, kind), kind
            client.do("free", ballast)
            assert (kind, client.free_mib()) == (kind, room)

    @pytest.mark.parametrize("way", ["direct", "dlsym", "proc12"])
    def test_cuda_and_nvml_show_the_share_and_the_next_mib_is_refused(self, node, way):
        client = node.box(3000).start(way)
        free, total = client.do("info")
        assert (total, client.do("total", 0)) == (3000 * MIB, [3000 * MIB])
        assert client.do("nvml", 0, 1) == [free, total, total - free]
        client.do("fill")
        assert client.do("nvml", 0, 2) == [0, total, total, 0]
        assert client.refuses(1)

    def test_processes_share_one_budget_and_a_killed_one_s_memory_returns(self, node):
        box = node.box(3000)
        first = box.start()
        alone = first.free_mib()
        second = box.start()
        second.alloc(second.free_mib() - 100)
        assert (first.free_mib(), first.refuses(102)) == (100, True)
        second.kill()
        first.alloc(alone)

    def test_containers_do_not_move_each_other_s_figures(self, node):
        ours, neighbour = node.box(3000).start(), node.box(5000).start()
        before = ours.do("info")
        neighbour.do("fill")
        assert ours.do("info") == before

    def test_no_variable_lifts_the_limit(self, node):
        box = node.box(4096)
        box.start().alloc(2000)
        lifted = {
            "CUDA_DEVICE_MEMORY_LIMIT": "99g",
            "CUDA_DEVICE_MEMORY_LIMIT_0": "99g",
            "CUDA_DISABLE_CONTROL": "true",
            "CUDA_DEVICE_MEMORY_SHARED_CACHE": "/tmp/mine",
        }
        client = box.start(**lifted)
        assert (client.do("info")[1], client.refuses(2098)) == (4096 * MIB, True)

    def test_physical_memory_is_charged_until_its_last_reference_and_mapping_are_gone(self, node):
        client = node.box(3000).start()
        room = client.free_mib()
        first, second = client.alloc(200, "handle"), client.alloc(400, "handle")
        for command in (("map", first), ("map", second), ("free", first), ("free", second), ("retain", first)):
            client.do(*command)
            assert client.free_mib() == room - 600
        client.do("unmap")
        assert client.free_mib() == room - 200
        client.do("free", first)
        assert client.free_mib() == room

    def test_a_pool_costs_what_it_keeps_and_gives_way_to_other_allocations(self, node):
        client = node.box(3000).start()
        room = client.free_mib()
        for _ in range(2):
            client.do("free-async", kept := client.alloc(1024, "pool"))
            client.do("sync")
        assert client.free_mib() == room - 2048
        client.do("trim", kept)
        assert client.free_mib() == room - 1024
        client.alloc(room)

    def test_threads_that_allocate_and_free_at_random_leave_no_drift(self, node):
        box = node.box(2500)
        clients = [box.start("proc12"), box.start("dlsym", "twins")]
        clients[0].alloc(clients[0].free_mib() - 700)  # So that a thread meets the limit even if it runs alone.
        room = clients[0].free_mib()
        for seed, client in enumerate(clients):
            client.send("churn", 4, 400, 100 * seed)
        assert [client.answer() for client in clients] == [[0], [0]]
        assert (clients[0].free_mib(), box.usage().refusals > 0) == (room, True)
