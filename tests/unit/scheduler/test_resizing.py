import pytest

from placement.state.quota import Quota
from protocol.codecs.resize import Wish, read_wish
from protocol.errors import InputError
from scheduler.features.resize.planning import draft_resize
from tests.builders import ALLOCATED, as_pod, card, container, init, node, pod
from tests.unit.ledgers import SETTINGS, holding, ledger_of

OURS = {"slicewise": {"version": 1}}
PROFILE = {"name": "1g.6gb", "memoryMB": 6000, "core": 25, "sliceCount": 1, "placements": [{"start": 0, "size": 1}]}


def planned(text, *, raw=None, quota=None, **fields):
    raw = raw or holding("GPU-a", 4000, 30, name="p")
    ledger = ledger_of(node(card(**OURS | fields)), running=[raw, holding("GPU-a", 10000, 50)])
    if quota:
        ledger.quotas.set_quota(Quota("default", "q", {"nvidia.com/gpumem": quota}))
    return draft_resize(ledger.draft(), as_pod(raw, phase="Running"), read_wish(text), SETTINGS.families)


@pytest.mark.parametrize(
    ("text", "booked", "growth"),
    [
        ("gpumem=14000", "14000,30", (10000, 0)),
        ("gpumem=1000", "4000,30", (0, 0)),
        ("gpumem=1000,gpucores=40", "4000,40", (0, 10)),
    ],
)
def test_growth_is_booked_at_once_and_a_shrink_is_not(text, booked, growth):
    resize = planned(text)
    more = resize.growth.loads["GPU-a"]
    assert (resize.assignment, (more.memory_mib, more.cores)) == (f"GPU-a,NVIDIA,{booked}:;", growth)


@pytest.mark.parametrize(
    ("text", "setting", "cause"),
    [
        ("gpumem=14001", {}, "needs 10001 MiB more, GPU-a has 10000 free"),
        ("gpucores=51", {}, "needs 21 cores more, GPU-a has 20 free"),
        ("gpumem=6000", {"quota": 15000}, "asks for 2000, and 1000 is left"),
        ("gpumem=6000", {"mode": "mps"}, "MPS fixes a client's limits"),
        ("gpumem=6000", {"mode": "mig", "migProfiles": [PROFILE]}, "a MIG slice has the size"),
        ("gpumem=6000", {"slicewise": None}, "another device plugin"),
        ("gpumem=6000,container=other", {}, "container 'other' has no share; those with a share are: main"),
    ],
)
def test_a_refusal_says_why(text, setting, cause):
    with pytest.raises(InputError, match=cause):
        planned(text, **setting)


def test_room_under_an_init_container_s_peak_is_free_and_several_shares_need_a_name():
    containers = [container(name, gpu=1, mem=1000) for name in "ab"]
    assignment = "".join(f"GPU-a,NVIDIA,{mib},0:;" for mib in (14000, 1000, 1000))
    raw = pod(*containers, inits=[init(gpu=1, mem=14000)], nodeName="n1", annotations={ALLOCATED: assignment})
    assert planned("gpumem=13000,container=b", raw=raw).growth.loads["GPU-a"].memory_mib == 0
    with pytest.raises(InputError, match="name one container; those with a share are: a, b"):
        planned("gpumem=2000", raw=raw)


def test_a_wish_is_read_as_people_write_it():
    assert read_wish(" GPUMEM = 4Gi ;\ngpucores=0, container=main,") == Wish(4096, 0, "main")
    for text in ("6000", "gpumem=0", "gpumem=6000m", "gpucores=101", "gpumem=1,gpumem=2", "memory=5", "container=a"):
        with pytest.raises(InputError):
            read_wish(text)
