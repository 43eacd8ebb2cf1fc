import os
import signal

import pytest

from tests.fake_cuda.boxes import MIB, OK, OUT_OF_MEMORY
from tests.memory_contract import KINDS, MemoryContract

CONTEXT = 300
INVALID_VALUE, INVALID_DEVICE, INVALID_CONTEXT, OPERATING_SYSTEM = 1, 101, 201, 304


class TestOnTheFakeDriver(MemoryContract):
    pass


def test_lookups_are_limited_when_the_driver_answers_them_with_other_addresses(node):
    client = node.box(1500).start("proc12", "twins", FAKE_THUNKS="1")
    assert [kind for kind in KINDS if not client.refuses(1280, kind)] == []


def test_a_handle_needs_no_context_and_host_memory_is_free(node):
    box = node.box(1000, 2000)
    client = box.start(opened=())
    client.do("init", 1)
    client.alloc(1500, "handle")
    client.alloc(5000, "host-handle")
    assert (box.usage(0).held_bytes, box.usage(1).held_bytes, client.refuses(502, "handle")) == (0, 1500 * MIB, True)
    for ordinal in (2, 127, 128, 2**31 - 1, 2**32 - 1):
        client.do("init", ordinal)
        assert client.ask("alloc", "handle", 2 * MIB)[0] == INVALID_DEVICE


def test_the_driver_s_own_errors_come_through_and_cost_nothing(node):
    client = node.box(99_000).start(opened=())
    client.do("init", 0)
    assert client.ask("alloc", "plain", MIB)[0] == INVALID_CONTEXT
    client.do("open", 0)
    assert (client.refuses(50_000), client.ask("alloc", "plain", 0)[0]) == (True, INVALID_VALUE)
    for kind in ("plain", "managed", "handle", "async", "array3d", "graph"):
        assert client.ask("alloc", kind, 2**64 - 1)[0] == OUT_OF_MEMORY
    assert client.do("info") == [(40960 - CONTEXT) * MIB, 40960 * MIB]


def test_a_free_is_forwarded_whoever_allocated(node):
    client = node.box(1000).start()
    [unseen] = client.do("unseen", 2000 * MIB)
    assert [client.ask("free-plain", unseen) for _ in range(2)] == [[OK], [INVALID_VALUE]]
    client.do("free-async", client.alloc(100))
    client.do("free-plain", client.alloc(128, "async"))
    client.do("sync")
    assert client.free_mib() == 1000 - CONTEXT


def test_pitch_and_pool_padding_count_and_sparse_arrays_do_not(node):
    client = node.box(1000 + CONTEXT).start()
    client.alloc(50_000, "sparse")
    client.alloc(1000 - 99.5)
    assert (client.refuses(100, "pitch"), client.refuses(97, "async"), client.free_mib()) == (True, True, 99.5)
    assert node.source.read()[0].use.memory_bytes == (1300 - 99.5) * MIB


@pytest.mark.parametrize("wait", ["stream", "event", "context", "context2"])
def test_what_a_pool_gives_back_at_a_wait_is_free_for_the_other_processes(node, wait):
    box = node.box(2000)
    first, second = box.start(), box.start()
    first.do("free-async", first.alloc(1024, "async"))
    assert second.refuses(1000)
    first.do("sync", wait)
    second.alloc(1400)


def test_a_destroyed_pool_is_charged_until_its_last_pointer_is_freed(node):
    client = node.box(1000 + CONTEXT).start()
    client.do("destroy-pool", thing := client.alloc(512, "pool"))
    assert (client.refuses(500), client.free_mib()) == (True, 488)
    client.do("free-async", thing)
    assert client.free_mib() == 1000


def test_a_refused_graph_leaves_nothing_on_the_card(node):
    client = node.box(1000 + CONTEXT).start()
    assert [client.refuses(mib, "graph") for mib in (1002, 5000)] == [True, True]
    assert node.source.read()[0].use.memory_bytes == CONTEXT * MIB


@pytest.mark.parametrize("visible", ["1,0", "GPU-00000001,GPU-00000000", "1"])
def test_limits_follow_the_card_whatever_its_ordinal(node, visible):
    box = node.box(1000, 2000)
    client = box.start(CUDA_VISIBLE_DEVICES=visible)
    client.do("fill")
    assert (client.do("total", 0), client.do("nvml", 0, 1)[1]) == ([2000 * MIB], 1000 * MIB)
    assert [box.usage(position).held_bytes for position in (0, 1)] == [0, 2000 * MIB]


def test_a_free_credits_the_card_of_the_allocation(node):
    box = node.box(1000, 2000)
    client = box.start(opened=(1, 0))
    thing = client.alloc(500)
    client.do("use", 1)
    client.alloc(600)
    client.do("free", thing)
    assert [box.usage(position).held_bytes / MIB for position in (0, 1)] == [CONTEXT, CONTEXT + 600]


@pytest.mark.parametrize("pids", [{}, {"FAKE_HOST_PIDS": "1"}], ids=["own ids", "the host's ids"])
@pytest.mark.parametrize("abi", ["old", "new"])
def test_each_live_context_is_charged_once_and_its_end_frees_its_memory(node, abi, pids):
    box = node.box(3000)
    client = box.start("proc12", opened=(0, 0), **pids)

    def held():
        return box.usage().held_bytes / MIB, box.usage().context_bytes / MIB

    client.alloc(100), client.alloc(10, "array3d"), client.alloc(2, "handle")
    client.do("close", abi, 0)
    assert held() == (CONTEXT + 112, CONTEXT)
    for version in (2, 3, 4):
        [context] = client.do("context", version)
        client.alloc(50)
        assert held() == (2 * CONTEXT + 162, 2 * CONTEXT)
        client.do("destroy-context", context)
    client.do("close", abi, 0)
    assert held() == (2, 0)
    client.do("open", 0), client.alloc(100), client.do("reset", abi, 0)
    assert held() == (2, 0)
    client.do("open", 0)
    assert held() == (CONTEXT + 2, CONTEXT)


def test_each_context_is_measured_and_one_that_does_not_fit_is_refused(node):
    box = node.box(1000)
    assert box.start(opened=(), FAKE_CONTEXT_MIB="1001").ask("open", 0) == [OUT_OF_MEMORY]
    assert node.source.read()[0].use.memory_bytes == 0
    box.start(FAKE_CONTEXT_MIB="500")
    assert box.start(FAKE_CONTEXT_MIB="400").free_mib() == 100
    late = box.start(opened=())
    assert (late.ask("open", 0)[0], late.ask("context", 2)[0]) == (OUT_OF_MEMORY, OUT_OF_MEMORY)


def test_the_node_can_move_the_limit_under_a_running_process(node):
    box = node.box(1000)
    client = box.start()
    thing = client.alloc(600)
    box.rewrite(memory_bytes=500 * MIB)
    assert (client.do("info"), client.do("nvml", 0, 1)) == ([0, 500 * MIB], [0, 500 * MIB, 500 * MIB])
    assert client.refuses(1)
    client.do("free", thing)
    box.rewrite(memory_bytes=2000 * MIB)
    client.alloc(1700)


def test_without_a_limit_the_driver_s_figures_pass_through(node, nvml_machine):
    nvml_machine.reserve(500)
    box = node.box(1000)
    other_card = box.start(opened=(1,))
    other_card.alloc(5000)
    assert other_card.do("nvml", 1, 2)[1:] == [40960 * MIB, 5300 * MIB, 500 * MIB]
    (box.folder / "limits").unlink()
    assert box.start().do("info") == [(40960 - CONTEXT) * MIB, 40960 * MIB]


@pytest.mark.parametrize("file", ["limits", "usage"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:100],
        lambda data: data[:8] + b"\2" + data[9:],
        lambda data: data[:12] + b"\xff" * 4 + data[16:],
    ],
    ids=["short", "a later version", "too many cards"],
)
def test_a_damaged_file_fails_the_call_with_one_line(node, file, damage):
    box = node.box(1000)
    (box.folder / file).write_bytes(damage((box.folder / file).read_bytes()))
    client = box.start(opened=())
    assert (client.ask("open", 0)[0], client.ask("alloc", "handle", 2 * MIB)[0]) == (OPERATING_SYSTEM,) * 2
    [line] = client.errors.read_text().splitlines()
    assert f"`{file}` beside the limiter is unreadable or damaged; create the pod again" in line


def test_a_refusal_is_logged_once_with_its_numbers(node):
    box = node.box(1000)
    clients = [box.start(), box.start(LIBCUDA_LOG_LEVEL="0")]
    assert all(client.refuses(401) for client in clients * 3)
    [line] = clients[0].errors.read_text().splitlines()
    assert line.endswith(f"refused 401 MiB of {node.devices[0].id}: the container holds 600 of its 1000 MiB")
    assert (clients[1].errors.read_text(), box.usage().refusals) == ("", 6)


def test_a_node_that_only_observes_counts_what_it_would_refuse(node):
    node.configure(observe_only=True)
    box = node.box(1000)
    client = box.start()
    for kind in KINDS:
        before = box.usage().refusals
        thing = client.alloc(1280, kind)
        assert (box.usage().held_bytes / MIB, box.usage().refusals > before) == (CONTEXT + 1280, True)
        client.do("free", thing)
    assert (client.do("info"), "would refuse" in client.errors.read_text()) == ([700 * MIB, 1000 * MIB], True)
    node.configure(observe_only=False)
    node.supervise()
    assert client.refuses(1280)


def test_a_forked_child_has_its_own_slot_and_leaves_its_parent_s_alone(node):
    box = node.box(2000)
    client = box.start()
    inherited = client.alloc(500)
    client.do("fork"), client.do("open", 0), client.alloc(100)
    client.ask("free", inherited)
    assert box.usage().held_bytes >= (2 * CONTEXT + 500) * MIB
    client.do("exit")
    assert box.usage().held_bytes == (CONTEXT + 500) * MIB
    assert client.free_mib() == 2000 - CONTEXT - 500


def test_a_killed_parent_s_memory_returns_although_its_child_lives(node):
    box = node.box(2000)
    parent, sibling = box.start(), box.start()
    parent.alloc(1000)
    [child] = parent.do("fork")
    parent.kill()
    assert sibling.free_mib() == 2000 - CONTEXT
    os.kill(child, signal.SIGKILL)


def test_a_process_that_closes_our_descriptor_is_charged_again(node):
    box = node.box(2000)
    careless, sibling = box.start(), box.start()
    careless.alloc(1000), careless.do("close-files"), sibling.do("info")
    assert (careless.free_mib(), sibling.free_mib()) == (400, 400)


def test_a_slot_stays_put_when_others_are_freed_and_taken_again(node):
    box = node.box(3000)
    first, second = box.start(), box.start()
    thing = second.alloc(1000)
    first.alloc(500), first.kill()
    third = box.start()
    second.do("free", thing)
    assert third.free_mib() == 3000 - 2 * CONTEXT


def test_racing_processes_fill_the_budget_exactly(node):
    box = node.box(4 * CONTEXT + 500)
    clients = [box.start(LIBCUDA_LOG_LEVEL="0") for _ in range(4)]
    for client in clients:
        client.send("\n".join([f"alloc plain {MIB}"] * 400))
    assert sum(client.answer()[0] == OK for client in clients for _ in range(400)) == 500


def test_two_processes_never_both_get_the_last_room(node):
    box = node.box(2 * CONTEXT + 700)
    client = box.start(opened=(), LIBCUDA_LOG_LEVEL="0")
    assert (client.do("race", 400 * MIB, 100_000), box.usage().refusals > 0) == ([0], True)


def test_an_address_that_is_reused_during_its_free_stays_charged(node):
    client = node.box(1000).start(FAKE_SLOW_FREE="1")
    client.do("replace", client.alloc(100), 200 * MIB)
    assert client.free_mib() == 1000 - CONTEXT - 200


def test_two_hundred_processes_start_together_while_busy_ones_are_killed_or_stopped(node):
    count = 20 if node.library else 200  # A sanitizer takes too long to start so often.
    box = node.box(4000)
    small = {"FAKE_CONTEXT_MIB": "10", "FAKE_HOST_PIDS": "1"}
    victims = [box.start(**small) for _ in range(2)]
    for victim in victims:
        victim.alloc(500)
        victim.send("measure allocation", 10**9)
    clients = [box.start(opened=(), **small) for _ in range(count)]
    victims[1].process.send_signal(signal.SIGSTOP)
    for number, client in enumerate(clients):
        client.send(f"open 0\nalloc plain {MIB}")
        if number == count // 2:
            victims[0].kill()
    assert [(client.answer()[0], client.answer()[0]) for client in clients] == [(OK, OK)] * count
    victims[1].kill()
    assert clients[0].free_mib() == 4000 - 11 * count


def test_a_share_is_shown_none_of_the_driver_s_reserve(node, nvml_machine):
    nvml_machine.reserve(500)
    assert node.box(1000).start().do("nvml", 0, 2) == [(1000 - CONTEXT) * MIB, 1000 * MIB, CONTEXT * MIB, 0]
