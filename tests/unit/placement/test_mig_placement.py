"""From a request for slices to their placements."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placement.fit import packing
from placement.fit.budget import MAX_BACKTRACKS_PER_PASS
from placement.ledger.ledger import Ledger
from protocol.accounting.holders import read_holders
from protocol.booking import read_booking
from protocol.codecs.partitions import State, encode_partitions, plan_partitions
from protocol.codecs.register import encode_register
from protocol.devices import Device
from tests.builders import ALLOCATED, REGISTER, SLICES, as_pod, card, container, init, node, pod, share, slices
from tests.unit.ledgers import SETTINGS, fitter_for, holding, inventory_of, ledger_of, placed
from tests.unit.webhook.test_webhook import admitted, ask
from vendors.nvidia.hardware.emulated import MODELS
from vendors.nvidia.mig.emulated import shapes_of
from vendors.nvidia.mig.profiles import profile_name
from vendors.nvidia.mig.slicer import named_profiles
from vendors.nvidia.sharing import sliced_kind

EXISTING = "slicewise.io/node-nvidia-slices"


def kind_of(model):
    name, mib = MODELS[model]
    return sliced_kind(name, mib, tuple(named_profiles(shapes_of(name), mib)))


def mig_cards(*models):
    return json.loads(encode_register(Device(f"GPU-{i}", kind_of(model), i) for i, model in enumerate(models)))


def reserve(ledger, raw):
    """Per container, each slice as card, profile and start; or the refusal as text."""
    raw = admitted(raw)
    if (plan := ledger.reserve(as_pod(raw), fitter_for(raw), ["n1"])) is None:
        return placed(ledger, raw)
    planned = [plan_partitions([grants], State.STAGED) for grants in plan.assignment]
    return [[each.place for each in own] for own in planned]


@pytest.mark.parametrize(
    ("model", "names"),
    [
        ("A30", "1g.6gb 2g.12gb 4g.24gb 1g.6gb+me 2g.12gb+me"),
        ("A100-40GB", "1g.5gb 2g.10gb 3g.20gb 4g.20gb 7g.40gb 1g.5gb+me 1g.10gb"),
        ("A100-80GB", "1g.10gb 2g.20gb 3g.40gb 4g.40gb 7g.80gb 1g.10gb+me 1g.20gb"),
        ("H100-80GB", "1g.10gb 2g.20gb 3g.40gb 4g.40gb 7g.80gb 1g.10gb+me 1g.20gb"),
    ],
)
def test_profiles_have_nvidia_s_names(model, names):
    assert [profile.name for profile in kind_of(model).profiles] == names.split()


def test_the_h200_s_half_rounds_up():
    sizes = (1, 16384), (1, 33280), (3, 71424), (7, 143360)
    assert [profile_name(*size, 143771) for size in sizes] == ["1g.18gb", "1g.35gb", "3g.71gb", "7g.141gb"]


@pytest.mark.parametrize(
    ("asks", "profile"),
    [
        ({"limits": {"nvidia.com/mig-2g.10gb": "1"}}, "2g.10gb"),
        ({"limits": {"mig.das.com/2g.10gb": "1"}}, "2g.10gb"),
        ({"limits": {"nvidia.com/mig-1g.5gb.me": "1"}}, "1g.5gb+me"),
        ({"limits": {"mig.das.com/1g.5gb-plus-me": "1"}}, "1g.5gb+me"),
        ({"mem": 4864}, "1g.5gb"),
        ({"mem": 4865}, "1g.10gb"),
        ({"mem": 3000, "cores": 20}, "2g.10gb"),
        ({"mem": 3000, "cores": 50}, "4g.20gb"),
        ({"percent": 50}, "3g.20gb"),
        ({"gpu": 1}, "7g.40gb"),
    ],
    ids=str,
)
def test_which_profile_a_request_gets(asks, profile):
    [[(_, got, _)]] = reserve(ledger_of(node(*mig_cards("A100-40GB"))), pod(container(**asks)))
    assert got == profile


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (slices("5g.1gb"), "it asks for 5g.1gb, and they have 1g.6gb, 2g.12gb, 4g.24gb, 1g.6gb+me"),
        (slices("1g.6gb", "5g.1gb"), "it asks for 5g.1gb, and they have 1g.6gb"),
        (slices("4g.24gb", "1g.6gb"), "not for all of the pod's slices"),
        (slices("1g.6gb.me", "2g.12gb.me"), "not for all of the pod's slices"),
        (slices(*["1g.6gb"] * 5), "not for all of the pod's slices"),
        (share(24001), "needs 24001 MiB, the best card has 24576 MiB free; its largest slice has 24000 MiB"),
        (share(1000, annotations={"nvidia.com/vgpu-mode": "hami-core"}), "CardTypeMismatch"),
    ],
    ids=["unknown", "one unknown", "too much", "two with engines", "too many", "too large", "another mode"],
)
def test_why_slices_are_refused_and_that_nothing_is_kept(raw, message):
    ledger = ledger_of(node(*mig_cards("A30")))
    assert (message in reserve(ledger, raw), ledger.nodes["n1"].bookings) == (True, {})


def test_admission_adds_only_the_count_and_names_what_is_wrong():
    once = admitted(slices("1g.5gb", "1g.5gb", "3g.20gb"))
    assert once["spec"]["containers"][0]["resources"]["limits"] == {
        "nvidia.com/mig-1g.5gb": "2",
        "nvidia.com/mig-3g.20gb": "1",
        "nvidia.com/gpu": "3",
    }
    assert (admitted(once), admitted(slices("1g.5gb"), serves_mig_names=False)) == (once, slices("1g.5gb"))
    assert "write it like nvidia.com/mig-1g.5gb" in ask(slices("big"))["status"]["message"]
    both = pod(container(mem=3000, limits={"mig.das.com/1g.5gb": "1"}))
    assert "leave out nvidia.com/gpu and its memory and cores" in ask(both)["status"]["message"]


def test_modes_mix_on_a_node_and_the_annotation_selects():
    ledger = ledger_of(node(*mig_cards("A30"), card("GPU-shared", index=1)))
    assert reserve(ledger, share(1000, name="a", annotations={"nvidia.com/vgpu-mode": "mig"}))[0][0][0] == "GPU-0"
    assert placed(ledger, share(1000, annotations={"nvidia.com/vgpu-mode": "hami-core"})) == [[("GPU-shared", 1000, 0)]]
    assert "need a card in MIG mode" in reserve(ledger_of(node(card())), slices("1g.6gb"))


def test_small_slices_leave_room_for_large_ones():
    ledger = ledger_of(node(*mig_cards("A100-40GB", "A100-40GB")))
    for name, profile in zip("abcde", ("1g.5gb", "1g.5gb", "1g.5gb", "4g.20gb", "7g.40gb"), strict=True):
        assert isinstance(reserve(ledger, slices(profile, name=name)), list), profile


def test_a_pod_s_slices_are_rearranged_to_fit_but_a_hopeless_one_costs_bounded_work(monkeypatch):
    tight = slices("3g.20gb", "1g.10gb", "1g.5gb", "1g.5gb.me")
    assert len(reserve(ledger_of(node(*mig_cards("A100-40GB"))), tight)[0]) == 4

    names = [f"n{number}" for number in range(100)]
    ledger = ledger_of(*(node(*mig_cards(*["A100-40GB"] * 8), name=name) for name in names))
    steps, real = [], packing._with
    monkeypatch.setattr(packing, "_with", lambda *arguments: steps.append(1) or real(*arguments))
    assert list(ledger.fits(fitter_for(admitted(slices(*["3g.20gb"] * 10, *["1g.5gb"] * 25))), names)) == []
    assert len(steps) < MAX_BACKTRACKS_PER_PASS + 36 * len(names)


def test_an_init_container_s_slice_is_reused_or_kept_clear_of():
    def asking(first, then):
        return pod(container(limits={f"mig.das.com/{then}": "1"}), inits=[init(limits={f"mig.das.com/{first}": "1"})])

    ledger = ledger_of(node(*mig_cards("A30")))
    assert reserve(ledger, asking("4g.24gb", "4g.24gb")) == [[("GPU-0", "4g.24gb", 0)]] * 2
    assert reserve(ledger, asking("2g.12gb", "1g.6gb")) == [[("GPU-0", "2g.12gb", 0)], [("GPU-0", "1g.6gb", 2)]]
    assert ledger.nodes["n1"].bookings["uid-p"].usage == {"nvidia.com/gpumem": 11968 + 5952, "nvidia.com/gpucores": 75}
    assert "CardMigTopologyInfeasible" in reserve(ledger, asking("4g.24gb", "1g.6gb"))


def test_a_placement_is_not_handed_out_until_its_old_instance_is_gone():
    orphan = {"gpuUUID": "GPU-0", "profile": "2g.12gb", "placement": {"start": 2, "size": 2}, "state": "orphaned"}
    occupied = node(*mig_cards("A30"), annotations={EXISTING: json.dumps({"version": 1, "instances": [orphan]})})
    assert "no placement for the slice is free; it needs 4g.24gb" in reserve(ledger_of(occupied), slices("4g.24gb"))

    ledger, raw = ledger_of(node(*mig_cards("A30"))), admitted(slices("4g.24gb"))
    reserve(ledger, raw)
    ledger.set_inventory("n1", inventory_of(occupied))
    assert "CardMigTopologyInfeasible" in str(ledger.start_binding(as_pod(raw), fitter_for(raw), "n1"))
    corrupt = node(*mig_cards("A30"), annotations={EXISTING: "{"})
    assert f"{EXISTING} is corrupt" in reserve(ledger_of(corrupt), slices("1g.6gb"))


def test_hami_s_own_register_and_allocations_are_read():
    profile = {"name": "2g.12gb", "memoryMB": 12032, "core": 50, "sliceCount": 2}
    places = [{"start": 0, "size": 2}, {"start": 2, "size": 2}]
    theirs = card(mode="mig", count=4, migProfiles=[{**profile, "placements": places}])
    holder = holding("GPU-a", 12032, 50)
    entry = {"containerIndex": 0, "deviceIndex": 0, "gpuUUID": "GPU-a", "profile": "2g.12gb", "placement": places[0]}
    assert "needs a card to itself" in reserve(ledger_of(node(theirs), running=[holder]), share(1000))
    holder["metadata"]["annotations"][SLICES] = json.dumps([entry])
    assert reserve(ledger_of(node(theirs), running=[holder]), share(1000)) == [[("GPU-a", "2g.12gb", 2)]]
    holder["metadata"]["annotations"][SLICES] = json.dumps([{**entry, "gpuUUID": "GPU-z"}])
    assert "corrupt" in read_booking(as_pod(holder), SETTINGS.families).problem


PROFILES = st.sampled_from(["1g.5gb", "1g.5gb.me", "1g.10gb", "2g.10gb", "3g.20gb", "4g.20gb", "7g.40gb"])


@given(st.lists(st.lists(PROFILES, min_size=1, max_size=3) | st.integers(0, 30), max_size=30))
def test_no_stream_of_pods_overlaps_and_the_annotation_says_what_was_planned(steps):
    ledger = Ledger(clock=lambda: 0)
    raw_node = node(*mig_cards("A100-40GB", "A100-40GB"))
    ledger.set_inventory("n1", inventory_of(raw_node))
    legal = {
        each["name"]: each["placements"]
        for each in json.loads(raw_node["metadata"]["annotations"][REGISTER])[0]["migProfiles"]
    }
    for number, step in enumerate(steps):
        if isinstance(step, int):
            ledger.release(f"uid-p{step}")
        elif isinstance(reserve(ledger, raw := slices(*step, name=f"p{number}")), list):
            [grants] = ledger.plan(f"uid-p{number}").assignment
            assert sorted(grant.profile.replace("+", ".") for grant in grants) == sorted(step)
            raw["metadata"]["annotations"] = {
                ALLOCATED: "".join(f"{g.device_id},NVIDIA,{g.cost.memory_mib},{g.cost.cores}:" for g in grants) + ";",
                SLICES: encode_partitions(plan_partitions([grants], State.CREATED)),
            }
            raw["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = str(len(step))
            assert read_holders(as_pod(raw), SETTINGS.families["NVIDIA"].names)[0].grants == grants
        held = [each for booking in ledger.nodes["n1"].bookings.values() for each in booking.partitions]
        assert all({"start": e.placement.start, "size": e.placement.size} in legal[e.profile] for e in held)
        taken = [(e.device_id, e.placement.start + i) for e in held for i in range(e.placement.size)]
        taken += [(each.device_id, "engines") for each in held if each.profile.endswith("+me")]
        assert len(taken) == len(set(taken))


@pytest.mark.parametrize(
    ("register", "cause"),
    [
        ("GPU-a,10,40960,100,NVIDIA-NVIDIA A100-PCIE-40GB,0,true,0,mig:", "its MIG profiles are not known"),
        (json.dumps([card("GPU-a") | {"mode": "mig", "migtemplate": [[]]}]), "its MIG profiles are not known"),
        (json.dumps([card("GPU-a") | {"mode": "vfio"}]), "cards in mode 'vfio' are not supported"),
    ],
    ids=["HAMi's text form", "its JSON with templates", "an unknown mode"],
)
def test_a_card_that_we_can_place_nothing_on_is_not_shown_as_healthy(register, cause):
    raw = node(card("GPU-a"), annotations={REGISTER: register})
    [device] = inventory_of(raw).devices
    assert device.fault.startswith(cause)
    assert device.fault.endswith("; move this node to our device plugin first")
    assert device.fault in placed(ledger_of(raw), share(1000))
