"""One lock for the pods that queue for a node. The test plays the node's plugin, unless it starts a real one."""

import json
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from lab.kubelet import ENV_ANNOTATION
from protocol.codecs.lock import Owner, decode_lock
from protocol.codecs.shared_lock import IDENTIFIED_BY, SHARED_LOCK, encode_sharers, sharers_of
from tests.builders import BIND_PHASE, LOCK, REGISTER, card, share
from tests.cluster import eventually
from tests.proxy import FaultyProxy

OURS = {"slicewise": {"version": 1}, "count": 20}
PATIENT = {"node_trusted_s": 60, "lock_covers_s": 60}


class Queue:
    """Binds of the pods `a`, `b` and so on wait behind the pod `first`, which is bound and not served."""

    def __init__(self, rig, pool, node, count):
        self.rig, self.space, self.node, self.binds = rig, rig.space, node, {}
        rig.place(share(1000, name="first"), node)
        for name in "abcdefghij"[:count]:
            self.binds[name] = pool.submit(rig.bind, rig.unscheduled(share(1000, name=name)), node)
            eventually(lambda: rig.used_mib(node) == 1000 * (1 + len(self.binds)))

    def serve(self, name, *, phase="success", by="kubelet"):
        changes = {BIND_PHASE: phase, IDENTIFIED_BY: by}
        self.space.writer.patch(f"{self.space.pods}/{name}", {"metadata": {"annotations": changes}})

    def serve_first(self, **how):
        self.serve("first", **how)
        self.expect_answered("")
        self.space.annotate_node(self.node, {LOCK: None})

    def expect_answered(self, names):
        """These binds have ended, and no other does."""
        wait([self.binds[name] for name in names], timeout=20)
        wait([bind for name, bind in self.binds.items() if name not in names], 0.3, "FIRST_COMPLETED")
        assert "".join(name for name, bind in self.binds.items() if bind.done()) == names

    def sharers(self):
        return "".join(each.name for each in sharers_of(self.space.node(self.node)["metadata"]["annotations"]))


@pytest.fixture
def queue_of(rig, plane):
    """Its scheduler is killed at the end, so that the binds that still wait do not."""
    started = []

    def start(count, *, node=None, timings=PATIENT, **options):
        node = node or rig.add_node(card(**OURS))
        started.append(rig.start_scheduler(timings=timings, **options))
        return Queue(rig, pool, node, count)

    with ThreadPoolExecutor(10) as pool:
        yield start
        for name in started:
            plane.processes.stop(name)


def test_each_served_pod_lets_one_more_be_on_its_way_up_to_four_under_one_lock(space, queue_of):
    queue = queue_of(10)
    queue.serve_first()
    queue.expect_answered("ab")
    lock = space.node_annotation(queue.node, LOCK)
    assert (decode_lock(lock), queue.sharers()) == (Owner(space.name, "a"), "abcdefghij")
    for served, answered in (("a", "abcd"), ("b", "abcdef"), ("c", "abcdefg"), ("def", "abcdefghij")):
        for name in served:
            queue.serve(name)
        queue.expect_answered(answered)
    assert [bind.result() for bind in queue.binds.values()] == [""] * 10
    assert space.node_annotation(queue.node, LOCK) == lock

    for name in "ghij":
        queue.serve(name)
    eventually(lambda: not space.node(queue.node)["metadata"]["annotations"].keys() & {LOCK, SHARED_LOCK})


@pytest.mark.parametrize("plugin", ["goes by the lock", "has another beside it", "has paused"])
def test_a_node_gets_one_pod_at_a_time_and_the_lock_names_it_if_its_plugin(rig, space, queue_of, plugin):
    others = {"hami.io/node-mlu-register": json.dumps([card("MLU-a")])} if "another" in plugin else {}
    node = rig.add_node(card(**OURS), annotations=others)
    queue = queue_of(3, node=node, timings={"node_trusted_s": 0.05} if "paused" in plugin else PATIENT)
    queue.serve_first(by=None if "lock" in plugin else "kubelet")
    queue.expect_answered("a")
    assert decode_lock(space.node_annotation(queue.node, LOCK)).name == "a"
    assert queue.sharers() == ("" if "another" in plugin else "abc")


@pytest.mark.parametrize("how", [{"phase": "failed"}, {"by": None}], ids=["fails a pod", "is rolled back"])
def test_sharing_ends_when_the_plugin(space, queue_of, how):
    queue = queue_of(4)
    queue.serve_first()
    queue.expect_answered("ab")
    queue.serve("a", **how)
    queue.expect_answered("ab")
    queue.serve("b", **how)
    queue.expect_answered("abc")
    assert decode_lock(space.node_annotation(queue.node, LOCK)).name == "c"


def test_the_first_release_s_plugin_removes_a_shared_lock_and_the_next_pod_gets_a_new_one(space, queue_of):
    queue = queue_of(2)
    queue.serve_first(by=None)
    queue.expect_answered("a")
    space.annotate_node(queue.node, {LOCK: None})
    queue.expect_answered("ab")
    assert decode_lock(space.node_annotation(queue.node, LOCK)).name == "b"
    assert space.node_annotation(queue.node, SHARED_LOCK) is None


def test_a_sharer_whose_binding_is_refused_leaves_the_lock_to_the_others(rig, plane, queue_of):
    with FaultyProxy(plane) as proxy:
        queue = queue_of(4, kubeconfig=proxy.kubeconfig(rig.release.scheduler_token))
        proxy.faults["/a/binding"] = 403
        queue.serve_first()
        queue.expect_answered("abc")
        assert ["403" in queue.binds[name].result() for name in "abc"] == [True, False, False]
        assert (queue.sharers(), rig.used_mib(queue.node)) == ("abcd", 4000)


def test_a_pod_that_has_waited_under_the_lock_reads_its_node_again(rig, space, plane, queue_of):
    with FaultyProxy(plane) as proxy:
        kubeconfig = proxy.kubeconfig(rig.release.scheduler_token)
        queue = queue_of(3, kubeconfig=kubeconfig, timings={**PATIENT, "lock_covers_s": 0.1})
        queue.serve_first()
        queue.expect_answered("ab")
        proxy.lagging.add("/api/v1/nodes")
        space.annotate_node(queue.node, {REGISTER: json.dumps([card(health=False, **OURS)])})
        queue.serve("a")
        assert "no longer fits" in queue.binds["c"].result()


def test_a_new_leader_fences_every_sharer_and_takes_the_lock_once_the_bound_ones_are_served(rig, space):
    node = rig.add_node(card(**OURS))
    space.bind_by_hand(share(1000, name="served"), node, "GPU-a,NVIDIA,1000,0:;", {BIND_PHASE: "success"})
    space.bind_by_hand(share(1000, name="unserved"), node, "GPU-a,NVIDIA,1000,0:;")
    orphan = rig.unscheduled(share(1000, name="orphan"))
    lock = f"2025-03-01T10:00:00Z,{space.name},served"
    sharers = [Owner(space.name, name) for name in ("served", "unserved", "orphan")]
    space.annotate_node(node, {LOCK: lock, SHARED_LOCK: encode_sharers(lock, sharers)})
    rig.start_scheduler()

    with ThreadPoolExecutor(1) as pool:
        bind = pool.submit(rig.bind, rig.unscheduled(share(1000)), node)
        eventually(lambda: rig.used_mib(node) == 3000)
        late = {"metadata": orphan["metadata"], "target": {"name": node}}
        assert "Precondition failed" in space.refusal(lambda: space.writer.post(f"{space.pods}/orphan/binding", late))
        assert not wait([bind], timeout=0.5).done
        space.set_phase("unserved", "Running")
        assert (bind.result(), space.node_annotation(node, SHARED_LOCK)) == ("", None)


def test_our_plugin_serves_a_queue_under_a_shared_lock(rig, space):
    [node] = rig.start_nodes("2xA100-80GB")
    sizes = {f"p{number}": 1000 + number for number in range(16)}
    pods = [rig.unscheduled(share(mib, name=name)) for name, mib in sizes.items()]
    version = space.node(node)["metadata"]["resourceVersion"]
    with ThreadPoolExecutor(len(pods)) as pool:
        assert set(pool.map(lambda pod: rig.bind(pod, node), pods)) == {""}
    for name, mib in sizes.items():
        env = json.loads(space.running(name)["metadata"]["annotations"][ENV_ANNOTATION])["main"]
        assert env["CUDA_DEVICE_MEMORY_LIMIT_0"] == f"{mib}m"
    eventually(lambda: space.node_annotation(node, LOCK) is None)

    query = f"watch=1&timeoutSeconds=1&resourceVersion={version}&fieldSelector=metadata.name={node}"
    assert SHARED_LOCK in space.plane.kubectl("get", "--raw", f"/api/v1/nodes?{query}")
