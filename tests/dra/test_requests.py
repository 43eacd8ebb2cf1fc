"""What each kind of request is given, as a pod meets it."""

import json

import pytest

from tests.builders import ALLOCATED, share
from tests.claims import (
    DRIVER,
    GROUP,
    NVIDIA,
    a_slice,
    asking,
    claim,
    claim_pod,
    devices,
    grants_of,
    opaque,
    results_of,
    template,
    using,
)
from tests.cluster import eventually

A100_MIB = 40960


def sizes(grants):
    return [(grant["memoryMiB"], grant["cores"]) for grant in grants]


def test_a_node_publishes_the_shape_that_the_api_server_keeps(site):
    cards, slices = site.published("a100"), site.published("mig")
    slots = [f"gpu-{index}-slot-{slot}" for index in range(2) for slot in range(10)]
    assert list(cards) == (["gpu-0", "gpu-1"] if site.plane.has_gates else slots)
    first = next(iter(cards.values()))
    assert first.get("allowMultipleAllocations", False) == site.plane.has_gates
    assert first["attributes"]["gpu.nvidia.com/productName"] == {"string": "NVIDIA A100-SXM4-40GB"}
    assert first["attributes"]["hami-core-gpu.project-hami.io/uuid"] == {"string": site.cards("a100")[0]}
    assert (first["capacity"]["memory"]["value"], first["capacity"]["cores"]["value"]) == ("40Gi", "100")
    assert slices["gpu-1-mig-1g5gb-3"]["capacity"]["gpu.nvidia.com/multiprocessors"]["value"] == "14"


def test_slices_that_are_deleted_come_back(site):
    before = site.published("t4")
    for each in site.slices("t4"):
        site.api.delete(f"{GROUP}/resourceslices/{each['metadata']['name']}")
    eventually(lambda: site.published("t4") == before)


def test_a_claim_and_a_gpumem_pod_share_one_card_and_the_tools_show_both(site):
    binpack = {"hami.io/gpu-scheduler-policy": "binpack"}
    site.submit(share(3000, name="plain", annotations=binpack), on="a100")
    card_id = site.space.running("plain")["metadata"]["annotations"][ALLOCATED].partition(",")[0]
    grants = site.run("claimer", asking(memory="4Gi", cores=30), on="a100", pod={"annotations": binpack})
    assert grants == [{"request": "gpu", "uuid": card_id, "memoryMiB": 4096, "cores": 30}]

    env, cards = site.seen_by("claimer")
    assert (cards, env["CUDA_DEVICE_MEMORY_LIMIT_0"], env["CUDA_DEVICE_SM_LIMIT"]) == ([card_id], "4096m", "30")
    (result,) = results_of(site.claim_of("claimer"))
    assert site.published("a100")[result["device"]]["attributes"]["uuid"] == {"string": card_id}
    assert result.get("consumedCapacity", {}).get("memory") == ("4Gi" if site.plane.has_gates else None)

    report = json.loads(site.rig.tool("top", "--json"))
    (shown,) = (card for node in report["nodes"] for card in node["devices"] if card["id"] == card_id)
    assert (shown["free_memory_mib"], shown["free_cores"], shown["free_slots"]) == (A100_MIB - 7096, 70, 8)
    assert shown["pods"] == [f"{site.space.name}/claimer", f"{site.space.name}/plain"]
    assert f"container main has, by a claim, {card_id}: 4096 MiB and 30 cores" in site.rig.tool("explain", "claimer")


def test_what_a_request_leaves_out_has_its_usual_meaning(site):
    by_hand = opaque(apiVersion="slicewise.io/v1", kind="Share", memory="1Gi", cores="5")
    site.ask("whole", asking("gpu.nvidia.com"), on="t4")
    site.ask("cores", asking(cores=20), on="t4")
    site.ask("memory", asking("hami-core-gpu.project-hami.io", memory="1500M"), on="a100")
    site.ask("config", asking(), config=[by_hand], on="a100")
    site.ask("count", asking(memory="1Gi", count=2), on="a100")
    site.ask("two", asking(memory="1Gi"), other=asking(memory="2Gi"), on="a100")
    assert sizes(site.granted("whole")) == [(15360, 100)]
    assert "CUDA_DEVICE_MEMORY_LIMIT_0" in site.seen_by("cores")[0]
    assert sizes(site.granted("cores")) == [(15360, 20)]
    assert sizes(site.granted("memory")) == [(1431, 0)]
    assert sizes(site.granted("config")) == [(1024, 5)]
    for name in ("count", "two"):
        assert sorted(grant["uuid"] for grant in site.granted(name)) == sorted(site.cards("a100"))
        assert sorted(site.seen_by(name)[1]) == sorted(site.cards("a100"))
    limited = {folder.name for folder in site.folder_of("t4").glob("state/containers/*")}
    assert f"{site.claim_of('cores')['metadata']['uid']}_claim" in limited
    assert f"{site.claim_of('whole')['metadata']['uid']}_claim" not in limited


def test_a_burst_of_both_kinds_fills_the_cards_exactly_and_the_rest_are_told_why(site):
    site.template("eighth", asking(memory="5Gi"))
    for number in range(10):
        site.submit(claim_pod(name=f"claim-{number}", templates=["eighth"]), on="a100")
        site.submit(share(5120, name=f"plain-{number}"), on="a100")

    def in_phase(phase):
        return [
            raw["metadata"]["name"] for raw in site.api.get(site.space.pods)["items"] if raw["status"]["phase"] == phase
        ]

    eventually(lambda: len(in_phase("Running")) == 16)
    assert site.booked() == dict.fromkeys(site.cards("a100"), A100_MIB)
    site.submit(claim_pod(name="late", templates=["eighth"]), on="a100")
    site.space.waiting_event("late", "needs 5120 MiB, the best card has 0 MiB free")
    assert "needs 5120 MiB" in site.rig.tool("explain", "late")

    for name in in_phase("Running")[:5]:
        site.space.delete(name, grace_s=1)
    eventually(lambda: not in_phase("Pending") and len(in_phase("Running")) == 16)
    assert site.booked() == dict.fromkeys(site.cards("a100"), A100_MIB)
    named = [result["device"] for raw in site.api.get(site.claims)["items"] for result in results_of(raw)]
    assert site.plane.has_gates or len(set(named)) == len(named)


def test_selectors_in_every_domain_choose_the_card(site):
    cards = site.cards("t4")
    hami = "device.attributes['hami-core-gpu.project-hami.io']"
    selectors = {
        "index": (f"{NVIDIA}.productName.lowerAscii().matches('^.*t4$') && {NVIDIA}.index == 3", cards[3]),
        "uuid": (f"{hami}.type == 'hami-gpu' && {hami}.uuid == '{cards[2]}'", cards[2]),
        "version": (f"{NVIDIA}.cudaComputeCapability.isLessThan(semver('8.0.0')) && {NVIDIA}.index == 1", cards[1]),
        "quantity": (
            f"device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('16Gi')) < 0 && {hami}.minor > 2",
            cards[3],
        ),
    }
    for name, (selector, _) in selectors.items():
        site.ask(name, asking(memory="1Gi", where=selector))
    assert {name: site.granted(name)[0]["uuid"] for name in selectors} == {n: c for n, (_, c) in selectors.items()}


def test_a_selector_that_we_cannot_evaluate_gets_the_drafted_card(site):
    thirty = list(range(30))
    site.ask("unknown", asking(memory="1Gi", where=f"sets.contains([2], [{NVIDIA}.index])"), on="t4")
    costly = f"{NVIDIA}.index == 1 && {thirty}.all(a, {thirty}.all(b, {thirty}.all(c, a + b + c >= 0)))"
    site.ask("costly", asking(memory="1Gi", where=costly), on="t4")
    assert [site.granted(name)[0]["uuid"] for name in ("costly", "unknown")] == site.cards("t4")[1:3]


def test_constraints_hold_between_our_own_cards(site):
    root = "resource.kubernetes.io/pcieRoot"
    halves = [set(site.cards("t4")[:2]), set(site.cards("t4")[2:])]
    site.run("first", asking(where=f"{NVIDIA}.index == 0"), on="t4")
    pair = {"gpu": asking(memory="1Gi"), "other": asking(memory="1Gi")}
    assert {
        grant["uuid"] for grant in site.run("near", **pair, constraints=[{"matchAttribute": root}], on="t4")
    } == halves[1]
    if site.plane.has_gates:  # Without, the API server drops the field.
        far = site.run("far", asking(memory="1Gi", count=2), constraints=[{"distinctAttribute": root}], on="t4")
        assert [len(half & {grant["uuid"] for grant in far}) for half in halves] == [1, 1]
    site.ask("three", **pair, third=asking(memory="1Gi"), constraints=[{"matchAttribute": root}], on="t4")
    site.space.waiting_event("three", f"do not meet matchAttribute {root}")

    # kube-scheduler may find no draft for this one, and then gives only its own reason.
    site.ask("count", asking(memory="1Gi", count=3), constraints=[{"matchAttribute": root}], on="t4")
    eventually(lambda: f"do not meet matchAttribute {root}" in site.rig.tool("explain", "count"))


def test_alternatives_are_tried_in_order_and_any_of_them_ends_a_wait(site):
    either = [("large", asking(where=f"{NVIDIA}.architecture == 'Ampere'")), ("small", asking(count=3))]
    site.template("either", either)
    for name, request in (("a", "gpu/large"), ("b", "gpu/large"), ("c", "gpu/small")):
        site.submit(claim_pod(name=name, templates=["either"]))
        assert {grant["request"] for grant in site.granted(name)} == {request}
    assert len(site.seen_by("c")[1]) == 3
    site.submit(claim_pod(name="d", templates=["either"]))
    site.space.waiting_event("d", "Card")
    site.space.delete("c", grace_s=1)
    assert [grant["request"] for grant in site.granted("d")] == ["gpu/small"] * 3


def test_admin_access_sees_a_full_card_and_books_nothing(site):
    site.api.patch(
        f"/api/v1/namespaces/{site.space.name}",
        {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}},
    )
    site.run("tenant", asking(count=2), on="a100")
    assert site.run("monitor", asking(adminAccess=True, allocationMode="All"), on="a100") == []
    env, cards = site.seen_by("monitor")
    assert set(cards) == set(site.cards("a100"))
    assert "CUDA_DEVICE_MEMORY_LIMIT_0" not in env
    assert site.in_ledger_mib("a100") == 2 * A100_MIB


def test_slices_of_one_parent_are_made_for_their_containers_and_destroyed_after(site):
    wanted = {"a": a_slice("1g.5gb"), "b": a_slice("1g.5gb"), "c": a_slice("2g.10gb"), "d": a_slice("3g.20gb")}
    site.template("four", constraints=[{"matchAttribute": "gpu.nvidia.com/parentUUID"}], **wanted)
    containers = [using("four", name=request, request=request) for request in wanted]
    for name in ("one", "two"):
        site.submit(claim_pod(*containers, name=name, templates=["four"]))
    for name in ("one", "two"):
        grants = site.granted(name)
        assert [grant["profile"] for grant in grants] == ["1g.5gb", "1g.5gb", "2g.10gb", "3g.20gb"]
        assert len({grant["uuid"] for grant in grants}) == 1
        seen = [site.seen_by(name, request)[1] for request in wanted]
        assert len({uuid for (uuid,) in seen if uuid.startswith("MIG-")}) == 4

    def instances():
        listed = site.space.node_annotation(site.nodes["mig"], "slicewise.io/node-nvidia-slices")
        return json.loads(listed)["instances"] if listed else []

    eventually(lambda: len(instances()) == 8)
    site.space.clear(grace_s=1)
    eventually(lambda: not instances())


def test_a_slice_with_no_profile_is_the_smallest_that_has_the_size(site):
    site.ask("any", asking("mig.slicewise.io"))
    site.ask("sized", asking("mig.slicewise.io", memory="12Gi"))
    assert [site.granted(name)[0]["profile"] for name in ("any", "sized")] == ["1g.5gb", "3g.20gb"]


MPS = opaque("gpu.nvidia.com", kind="GpuConfig", sharing={"strategy": "MPS"})
FORGED = opaque(apiVersion="slicewise.io/v1", kind="Booking", grants=[])
NOT_SERVED = {
    "does not exist, and cards are not passed through": devices(asking("vfio.gpu.nvidia.com")),
    "write it with a unit, as in 4096Mi": devices(asking(memory=4096)),
    "write a whole number from 0 to 100": devices(asking(cores=150)),
    "ask for memory and cores": devices(asking("gpu.nvidia.com", capacity={"requests": {"shares": "2"}})),
    "give the number of cards as count": devices(asking(allocationMode="All")),
    "write a config of kind Share": devices(asking("gpu.nvidia.com"), config=[MPS]),
    "not passed through with VFIO": devices(asking("gpu.nvidia.com", where=f"{NVIDIA}.type == 'vfio'")),
    "is not for a claim to have": devices(asking(), config=[FORGED]),
}


@pytest.mark.parametrize("kind", [claim, template])
def test_what_we_cannot_serve_is_refused_at_creation_with_the_cure(site, kind):
    for cure, wanted in NOT_SERVED.items():
        assert cure in site.refusal_of(kind("bad", wanted))


def test_applying_the_same_manifest_twice_changes_nothing(site):
    slicing = {"strategy": "TimeSlicing", "timeSlicingConfig": {"interval": "Long"}}
    config = [opaque("gpu.nvidia.com", kind="GpuConfig", sharing=slicing)]
    both = [devices(asking("gpu.nvidia.com", memory="4Gi"), config=config), devices(asking(memory="4096Mi", cores=30))]
    items = [kind(f"c{number}", wanted) for kind in (claim, template) for number, wanted in enumerate(both)]
    manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    for _ in range(2):
        site.plane.kubectl("apply", f"--namespace={site.space.name}", "--filename=-", stdin=manifest)
    size = {"apiVersion": "slicewise.io/v1", "cores": "30", "kind": "Share", "memory": "4Gi"}
    assert site.read("c1")["spec"]["devices"]["config"] == [opaque(requests=["gpu"], **size)]
    kept = site.api.get(f"{site.templates}/c1")["spec"]["spec"]["devices"]
    assert ("capacity" in kept["requests"][0]["exactly"], "config" in kept) == (
        site.plane.has_gates,
        not site.plane.has_gates,
    )
    site.submit(claim_pod(shared=["c0"]))
    site.space.running("p")
    assert sizes(grants_of(site.read("c0"))) == [(4096, 0)]


def test_a_class_of_the_operator_s_own_can_give_the_size(site):
    selectors = [{"cel": {"expression": f'device.driver == "{DRIVER}" && {NVIDIA}.productName == "Tesla T4"'}}]
    config = [opaque(apiVersion="slicewise.io/v1", kind="Share", memory="2Gi")]
    site.create(
        f"{GROUP}/deviceclasses", {"metadata": {"name": "small"}, "spec": {"selectors": selectors, "config": config}}
    )
    site.ask("usual", asking("small"))
    site.ask("larger", asking("small", memory="3Gi"))
    assert [sizes(site.granted(name)) for name in ("usual", "larger")] == [[(2048, 0)], [(3072, 0)]]
    assert site.granted("usual")[0]["uuid"] in site.cards("t4")
