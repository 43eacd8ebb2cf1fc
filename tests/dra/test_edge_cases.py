"""Claims that are shared, mixed with other drivers' devices, or left behind by a bind, a plugin or a card."""

import json
import signal
import time

import pytest

from lab.errors import LabError
from tests.builders import container, share
from tests.claims import DRIVER, GROUP, NVIDIA, a_slice, asking, claim_pod, results_of, using
from tests.cluster import eventually

POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
ROOT = "resource.kubernetes.io/pcieRoot"


def checkpointed(site, word):
    stored = json.loads((site.folder_of(word) / "state/checkpoint.json").read_text())
    return sorted(entry["name"] for entry in stored["pods"].values() if "claim" in entry)


def add_nics(site, word, *roots):
    """Of another driver, which has no plugin."""
    driver, node_name = "nic.example.com", site.nodes[word]
    selectors = [{"cel": {"expression": f"device.driver == '{driver}'"}}]
    site.create(f"{GROUP}/deviceclasses", {"metadata": {"name": "nic"}, "spec": {"selectors": selectors}})
    nics = [{"name": f"nic-{number}", "attributes": {ROOT: {"string": root}}} for number, root in enumerate(roots)]
    pool = {"name": node_name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node_name, "pool": pool, "devices": nics}
    site.create(f"{GROUP}/resourceslices", {"metadata": {"name": "nics"}, "spec": spec})


def forbid_binds(site):
    """Returns the path of the policy's binding."""
    rules = [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}]
    spec = {
        "matchConstraints": {"resourceRules": rules},
        "validations": [{"expression": "false", "message": "no binds"}],
    }
    site.create(POLICIES, {"metadata": {"name": site.space.name}, "spec": spec})
    here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": site.space.name}}}
    spec = {"policyName": site.space.name, "validationActions": ["Deny"], "matchResources": here}
    path = site.create(
        POLICIES.replace("policies", "policybindings"), {"metadata": {"name": site.space.name}, "spec": spec}
    )
    binding = {"metadata": {"name": "none"}, "target": {"name": "none"}}
    eventually(
        lambda: "no binds" in site.space.refusal(lambda: site.api.post(f"{site.space.pods}/none/binding", binding))
    )
    return path


def test_a_shared_claim_is_one_booking_until_its_last_pod_succeeds_or_goes(site):
    site.claim("shared", asking(memory="30Gi"))
    for name in ("a", "b", "c"):
        site.submit(claim_pod(name=name, shared=["shared"]), on="a100")
    assert len({tuple(site.seen_by(name)[1]) for name in ("a", "b", "c")}) == 1
    assert (site.in_ledger_mib("a100"), checkpointed(site, "a100")) == (30720, ["shared"])
    assert len(list(site.folder_of("a100").glob(f"state/containers/{site.read('shared')['metadata']['uid']}*"))) == 1
    report = json.loads(site.rig.tool("top", "--json"))
    assert [namespace["memory_mib"] for namespace in report["namespaces"]] == [30720]
    assert max(len(card["pods"]) for node in report["nodes"] for card in node["devices"]) == 3

    site.space.delete("a", grace_s=1)
    site.space.set_phase("b", "Succeeded")
    eventually(lambda: len(site.read("shared")["status"]["reservedFor"]) == 1)
    assert (site.in_ledger_mib("a100"), checkpointed(site, "a100")) == (30720, ["shared"])
    site.space.set_phase("c", "Succeeded")
    eventually(lambda: (site.in_ledger_mib("a100"), checkpointed(site, "a100")) == (0, []))
    assert not list(site.folder_of("a100").glob("cdi/*claim*"))


def test_an_init_container_gets_the_claim_that_it_names_and_it_is_charged_once(site):
    site.template("share", asking(memory="30Gi"))
    inits = [using("share", name="init", then="true"), container("bare", then="true")]
    site.submit(claim_pod(templates=["share"], inits=inits), on="a100")
    assert site.seen_by("p", "init")[1] == site.seen_by("p")[1] != []
    assert site.seen_by("p", "bare")[1] == []
    assert site.in_ledger_mib("a100") == 30720


def test_a_container_has_one_source_of_limits_and_a_pod_may_have_both(site):
    site.template("one", asking(memory="1Gi"))
    site.template("two", asking(memory="1Gi"))
    site.template("whole", asking())
    site.template("another", asking())
    assert "put their requests into one claim" in site.refusal_of(claim_pod(templates=["one", "two"]))
    mixed = claim_pod(using("one", gpu=1, mem=1000), templates=["one"])
    assert "ask for all of its cards in the claim" in site.refusal_of(mixed)
    privileged = claim_pod(using("one", securityContext={"privileged": True}), templates=["one"])
    assert "is privileged" in site.refusal_of(privileged)

    apart = using("one", name="a"), using("two", name="b"), container("c", gpu=1, mem=3000)
    site.submit(claim_pod(*apart, name="apart", templates=["one", "two"]), on="a100")
    site.submit(claim_pod(name="wholes", templates=["whole", "another"]), on="t4")
    limits = [site.seen_by("apart", name)[0]["CUDA_DEVICE_MEMORY_LIMIT_0"] for name in "abc"]
    assert (limits, site.in_ledger_mib("a100")) == (["1024m", "1024m", "3000m"], 5048)
    assert len(set(site.seen_by("wholes")[1])) == 2


def test_a_pod_that_is_older_than_its_templates_is_refused_by_the_filter(site):
    site.submit(claim_pod(templates=["one", "two"]))
    assert "ResourceClaimTemplate one, which does not exist" in site.rig.tool("explain", "p")
    for name in ("one", "two"):
        site.template(name, asking(memory="1Gi"))
    site.space.waiting_event("p", "put their requests into one claim")


def test_the_allocation_of_a_failed_bind_keeps_its_room_until_it_is_cleared(site):
    forbid_binds(site)
    site.claim("left", asking(memory="30Gi"))
    site.submit(claim_pod(shared=["left"]), on="a100")
    site.space.waiting_event("p", "no binds")
    site.space.delete("p")
    eventually(lambda: not site.read("left")["status"].get("reservedFor"))
    if results_of(site.read("left")):  # The controller clears it itself if the pod went in the middle of a try.
        assert site.in_ledger_mib("a100") == 30720
    eventually(lambda: not results_of(site.read("left")) and site.in_ledger_mib("a100") == 0)


def test_a_pod_whose_bind_has_failed_starts_on_the_allocation_that_it_has(site):
    ban = forbid_binds(site)
    site.ask("p", asking(count=2), on="a100")
    site.space.waiting_event("p", "no binds")
    site.api.delete(ban)
    assert len(site.granted("p")) == 2
    assert site.in_ledger_mib("a100") == 2 * 40960


def test_under_another_scheduler_the_webhook_picks_the_card_or_refuses(site):
    """The namespace opts out of the pods' webhook, so its pods stay the default scheduler's."""
    site.api.patch(f"/api/v1/namespaces/{site.space.name}", {"metadata": {"labels": {"hami.io/webhook": "ignore"}}})
    site.template("large", asking(memory="30Gi"))

    def stays_with_the_default():
        made = site.api.post(f"{site.space.pods}?dryRun=All", claim_pod(templates=["large"]))
        return made["spec"]["schedulerName"] == "default-scheduler"

    eventually(stays_with_the_default)
    for name in ("a", "b"):
        site.submit(claim_pod(name=name, templates=["large"]), on="a100")
    assert sorted(site.granted(name)[0]["uuid"] for name in ("a", "b")) == sorted(site.cards("a100"))
    site.submit(claim_pod(name="c", templates=["large"]), on="a100")
    site.space.waiting_event("c", "needs 30720 MiB, the best card has 10240 MiB free")


def test_a_card_that_is_tied_to_another_driver_s_device_keeps_the_drafted_value(site):
    add_nics(site, "t4", "pci0000:80", "pci0000:80")
    tied = {"gpu": asking(count=2), "nic": asking("nic"), "constraints": [{"matchAttribute": ROOT}]}
    assert sorted(grant["uuid"] for grant in site.run("first", **tied)) == sorted(site.cards("t4")[2:])
    assert ("nic.example.com", "nic-0") in [
        (each["driver"], each["device"]) for each in results_of(site.claim_of("first"))
    ]

    site.ask("second", **tied)
    site.space.waiting_event("second", "does not fit node")
    site.space.waiting_event("second", "it is tried again shortly")
    time.sleep(0.6)  # Two rounds of the waker, which must not get the other two cards held for it.
    eventually(lambda: site.in_ledger_mib("t4") == 2 * 15360, within_s=2)
    site.space.delete("first", grace_s=1)
    assert sorted(grant["uuid"] for grant in site.granted("second")) == sorted(site.cards("t4")[2:])


def test_other_drivers_claims_are_left_alone_and_alternatives_across_drivers_keep_the_draft(site):
    add_nics(site, "t4", "pci0000:00")
    assert site.ask("foreign", asking("nic"))["spec"]["schedulerName"] == "default-scheduler"
    site.space.running("foreign")
    grants = site.run("either", [("nic", asking("nic")), ("card", asking(memory="2Gi"))], on="t4")
    assert [(grant["request"], grant["memoryMiB"]) for grant in grants] == [("gpu/card", 2048)]


def test_new_claims_are_listed_before_one_that_is_prepared(site):
    site.claim("old", asking())
    site.claim("fresh", asking())
    site.template("new", asking())
    site.submit(claim_pod(name="first", shared=["old"]), on="t4")
    site.space.running("first")
    made = site.submit(claim_pod(shared=["old", "fresh"], templates=["new"]), on="t4")
    assert [entry["name"] for entry in made["spec"]["resourceClaims"]] == ["new", "fresh", "old"]
    assert len(set(site.seen_by("p")[1])) == 3


def test_a_pod_that_kube_scheduler_keeps_from_us_preempts_and_is_woken(site):
    """Without consumable capacity, claims then name every place of the profile."""
    site.create("/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": site.space.name}, "value": 100})
    site.run("low", a_slice("7g.40gb") | {"count": 2})
    site.ask("high", a_slice("7g.40gb"), pod={"priorityClassName": site.space.name})
    assert site.granted("high")[0]["profile"] == "7g.40gb"
    assert site.pod_names() == ["high"]


def test_a_claim_cannot_be_resized(site):
    site.run("p", asking(memory="1Gi"), on="a100")
    with pytest.raises(LabError, match="a DRA claim cannot be resized"):
        site.rig.tool("resize", "p", "--gpumem=2000")


def test_a_taint_rule_keeps_claims_off_a_card_unless_they_tolerate_it(site):
    if site.plane.minor < 37 or not site.plane.has_gates:
        pytest.skip("taint rules need Kubernetes 1.37, with their gate on")
    chosen = {"driver": DRIVER, "pool": site.nodes["a100"], "device": "gpu-1"}
    spec = {"deviceSelector": chosen, "taint": {"key": "example.com/repair", "effect": "NoSchedule"}}
    site.create(f"{GROUP}/devicetaintrules", {"metadata": {"name": "repair"}, "spec": spec})
    assert site.run("first", asking(), on="a100")[0]["uuid"] == site.cards("a100")[0]
    site.ask("second", asking(), on="a100")
    site.space.waiting_event("second", "needs 40960 MiB")
    tolerating = asking(tolerations=[{"key": "example.com/repair", "operator": "Exists"}])
    assert site.run("third", tolerating, on="a100")[0]["uuid"] == site.cards("a100")[1]


def test_a_node_s_claims_outlast_its_plugin_its_checkpoint_and_turning_dra_off(site):
    layout = site.plane.folder / f"{site.space.name}.yaml"
    layout.write_text("cards: [{model: A30, count: 2}]")
    site.start_node("own", str(layout))
    processes, cards = site.plane.processes, site.cards("own")
    for name in ("goes", "stays"):
        site.run(name, asking(memory="10Gi", where=f"{NVIDIA}.index == 0"), on="own")

    # With the plugin down, a pod stays terminating, and keeps its room.
    processes.stop(site.plugins["own"], signal.SIGKILL)
    site.space.delete("goes", grace_s=1)
    (site.folder_of("own") / "state/checkpoint.json").unlink()
    assert (site.pod_names(), site.in_ledger_mib("own")) == (["goes", "stays"], 20480)
    site.start_plugin("own", str(layout))
    eventually(lambda: site.pod_names() == ["stays"] and site.in_ledger_mib("own") == 10240)
    eventually(lambda: site.claim_of("stays")["metadata"]["name"] in checkpointed(site, "own"))

    # A failed card is tainted, or withdrawn.
    def usable_indexes():
        return {each["attributes"]["index"]["int"] for each in site.published("own").values() if "taints" not in each}

    layout.write_text("cards: [{model: A30}, {model: A30, fault: fell off the bus}]")
    eventually(lambda: usable_indexes() == {0})
    layout.write_text("cards: [{model: A30, count: 2}]")
    eventually(lambda: usable_indexes() == {0, 1})

    # With DRA off, no new pod joins the claim's card, and the claim's pod can still go.
    processes.stop(site.plugins["own"])
    site.start_plugin("own", str(layout), dra=False)
    eventually(lambda: [card["health"] for card in site.space.cards(site.nodes["own"])] == [False, True])
    site.space.delete("stays", grace_s=1)
    eventually(lambda: not site.pod_names())
    site.submit(share(24000, gpu=2), on="own")
    assert site.seen_by("p")[0]["NVIDIA_VISIBLE_DEVICES"].count("GPU-") == len(cards)
    assert not list(site.folder_of("own").glob("plugins_registry/*"))


@pytest.mark.parametrize(
    ("wanted", "refusal"),
    [
        ({"gpu": asking(memory="40Gi", where=f"{NVIDIA}.architecture == 'Ampere'")}, ""),
        ({"gpu": asking(memory="41Gi")}, "needs 41984 MiB"),
        ({"gpu": [("large", asking(memory="41Gi")), ("small", asking(memory="1Gi"))]}, ""),
        ({name: asking(memory="1Gi") for name in "abc"}, "each request of a claim needs a card of its own"),
    ],
    ids=["fits", "memory", "second choice", "cards"],
)
def test_an_autoscaler_s_trial_reads_the_claims(site, wanted, refusal):
    site.template("share", **wanted)
    template = site.space.node(site.nodes["a100"])
    template["metadata"]["name"] = "template"
    raw = claim_pod(templates=["share"])
    raw["metadata"]["namespace"] = site.space.name

    def is_judged_rightly():
        answer = site.rig.extender.post("/filter", {"Pod": raw, "Nodes": {"items": [template]}})
        why = (answer["FailedNodes"] or {}).get("template", "")
        return answer["Nodes"]["items"] == ([] if refusal else [template]) and refusal in why

    eventually(is_judged_rightly)
