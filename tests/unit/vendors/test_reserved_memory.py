"""Cards are registered without what the driver keeps, and pods that were booked for the full size keep running."""

import pytest

from deviceplugin.kubelet.progress import AllocationError, Progress, check_room
from protocol.accounting.holders import read_holders
from protocol.codecs.register import decode_register, encode_register
from protocol.codecs.resize import Wish
from protocol.errors import InputError
from scheduler.features.resize.planning import draft_resize
from tests.builders import as_pod, node, share
from tests.fake_cuda.boxes import Node
from tests.unit.ledgers import SETTINGS, holding, ledger_of, placed
from vendors.nvidia.family import Nvidia
from vendors.nvidia.sharing import Sharing

PHYSICAL, RESERVED, USABLE = 81559, 551, 81008
NAMES = Nvidia().names


@pytest.fixture
def h100(nvml_machine, clock):
    nvml_machine.install("H100-80GB")
    nvml_machine.reserve(RESERVED)
    made = Node(nvml_machine.folder, nvml_machine.source(clock), None, env={})
    with made.undo:
        yield made


def ledger_with(h100, *running):
    register = {NAMES.register: encode_register(h100.devices)}
    return ledger_of(node(annotations=register, allocatable={NAMES.count_resource: "10"}), running=running)


@pytest.mark.parametrize(
    ("reserved_mib", "sharing", "offered_mib", "withheld_mib"),
    [
        pytest.param(RESERVED, Sharing(), USABLE, RESERVED, id="less the reserve"),
        pytest.param(None, Sharing(), PHYSICAL, 0, id="an old driver does not tell it"),
        pytest.param(RESERVED, Sharing(margin_mib=1008), 80000, 1559, id="less the margin"),
        pytest.param(RESERVED, Sharing(memory_scaling=2, margin_mib=1008), 160000, 3118, id="and then scaled"),
    ],
)
def test_the_registered_size(h100, nvml_machine, reserved_mib, sharing, offered_mib, withheld_mib):
    nvml_machine.reserve(reserved_mib)
    h100.configure({"sharing": sharing})
    [device] = decode_register(encode_register(h100.devices), family="NVIDIA").devices
    assert (device.kind.capacity.memory_mib, device.withheld_mib, device.fault) == (offered_mib, withheld_mib, "")
    assert h100.driver.uses()[device.id].memory_bytes == 0


def test_a_margin_that_leaves_nothing_is_named(h100):
    h100.configure({"sharing": Sharing(margin_mib=USABLE)})
    assert h100.devices[0].fault.startswith("none of its 81008 MiB is left to book; lower --memory-margin")


def test_a_pod_that_asks_for_the_physical_size_is_told_what_to_ask_for(h100):
    ledger = ledger_with(h100)
    assert placed(ledger, share(USABLE)) == [[(h100.devices[0].id, USABLE, 0)]]
    advice = "551 MiB of the card are kept for its driver and the margin, so ask for at most 81008 MiB"
    assert advice in placed(ledger, share(PHYSICAL))
    assert placed(ledger, share(PHYSICAL + 1)).endswith("the best card has 81008 MiB free")


def test_old_bookings_close_nothing_and_nothing_new_goes_beyond_the_size(h100):
    card_id = h100.devices[0].id
    halves = [holding(card_id, PHYSICAL // 2) for _ in range(2)]
    ledger = ledger_with(h100, *halves)
    assert ledger.nodes["n1"].closed_to("NVIDIA") is None
    assert placed(ledger, share(1)) == "CardInsufficientMemory: needs 1 MiB, the best card has 0 MiB free"

    ledger, left_mib = ledger_with(h100, halves[0]), USABLE - PHYSICAL // 2
    assert placed(ledger, share(left_mib)) == [[(card_id, left_mib, 0)]]
    assert "CardInsufficientMemory" in placed(ledger, share(left_mib + 1))


def test_an_old_share_can_shrink_but_not_grow(h100):
    halves = [holding(h100.devices[0].id, PHYSICAL // 2) for _ in range(2)]
    ledger, first = ledger_with(h100, *halves), as_pod(halves[0], phase="Running")
    assert draft_resize(ledger.draft(), first, Wish(40700, cores=None), SETTINGS.families).target.memory_mib == 40700
    with pytest.raises(InputError, match="has 0 free"):
        draft_resize(ledger.draft(), first, Wish(PHYSICAL // 2 + 1, cores=None), SETTINGS.families)


@pytest.mark.parametrize("margin_mib", [0, 2000])
def test_the_agent_serves_what_was_booked_for_the_physical_size_and_no_more(h100, margin_mib):
    h100.configure({"sharing": Sharing(margin_mib=margin_mib)})
    [device] = h100.devices

    def progress(memory_mib, served):
        pod = as_pod(holding(device.id, memory_mib))
        return Progress(pod, read_holders(pod, NAMES), served)

    running = progress(40000, served=1)
    check_room(progress(PHYSICAL, served=0), [], {device.id: device})
    check_room(progress(PHYSICAL - 40000, served=0), [running], {device.id: device})
    with pytest.raises(AllocationError, match="over-commit"):
        check_room(progress(PHYSICAL - 40000 + 1, served=0), [running], {device.id: device})


@pytest.mark.parametrize(("memory_mib", "is_limited"), [(PHYSICAL, False), (USABLE, False), (USABLE - 1, True)])
def test_a_whole_card_of_either_size_has_no_limiter(h100, memory_mib, is_limited):
    assert bool(h100.box(memory_mib, cores=100).handover.mounts) == is_limited
