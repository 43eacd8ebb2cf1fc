"""A claim counts in quotas, queues, gangs, preemption and usage, as gpumem does."""

import json
import signal
import time

import pytest

from tests.builders import gang_of, member, share
from tests.claims import GROUP, asking, claim_pod, devices, results_of, template, using
from tests.cluster import eventually, samples
from tests.forks import output_of, run_slicewise
from tests.integration.teams import Teams


@pytest.fixture
def urgent(site):
    site.create("/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": site.space.name}, "value": 100})
    return {"priorityClassName": site.space.name}


def gang(name, size, **claims):
    metadata = member(name, 0, size)["metadata"]
    gang_s = {"labels": metadata["labels"], "annotations": metadata["annotations"]}
    return [claim_pod(name=f"{name}-{rank}", **gang_s, **claims) for rank in range(size)]


def test_a_quota_counts_claims_and_gpumem_together_and_a_shared_claim_once(site):
    quotas = f"/api/v1/namespaces/{site.space.name}/resourcequotas"
    site.api.post(quotas, {"metadata": {"name": "q"}, "spec": {"hard": {"limits.nvidia.com/gpumem": "10000"}}})
    site.claim("shared", asking(memory="4Gi"))
    site.template("more", asking(memory="4Gi"))
    eventually(lambda: site.api.get(f"{quotas}/q")["status"]["used"])
    for raw in (claim_pod(name="a", shared=["shared"]), claim_pod(name="b", shared=["shared"]), share(3000)):
        site.space.running(site.submit(raw, on="a100")["metadata"]["name"])
    eventually(lambda: site.api.get(f"{quotas}/q")["status"]["used"]["limits.nvidia.com/gpumem"] == "7096")
    assert "asks for 4096, and 2904 is left" in site.refusal_of(claim_pod(name="c", templates=["more"]))
    assert "asks for 3000, and 2904 is left" in site.refusal_of(share(3000, name="c"))
    assert site.refusal_of(claim_pod(name="c", shared=["shared"])) == ""
    site.ask("all-memory", asking(cores=10), on="t4")
    site.space.waiting_event("all-memory", "asks for 15360, and 2904 is left")


def test_a_queue_s_limit_holds_claims_back_and_its_owner_reclaims_from_them(site):
    teams = Teams(site.rig)
    try:
        teams.define(a={"limit": 2}, b={"guarantee": 1})
        for name in ("first", "second"):
            site.run(name, asking(), on="a100")
        site.ask("third", asking(), on="t4")
        site.space.waiting_event("third", "QueueLimitReached")
        assert teams.report()["a"]["waiting"] == [f"{site.space.name}/third"]
        teams.b.create(share(40960, nodeSelector={"kubernetes.io/hostname": site.nodes["a100"]}))
        teams.b.running("p")
        site.space.running("third")
        assert len(site.pod_names()) == 2
    finally:
        teams.close()


def test_a_gang_of_claims_starts_whole_or_has_no_allocation(site):
    site.template("card", asking())
    site.run("in-the-way", asking(), on="t4")
    for raw in gang("four", 4, templates=["card"]):
        site.submit(raw, on="t4")
    site.space.waiting_event("four-3", "GangWaiting")
    assert [results_of(site.claim_of(f"four-{rank}")) for rank in range(4)] == [[]] * 4
    site.space.delete("in-the-way", grace_s=1)
    assert sorted(site.granted(f"four-{rank}")[0]["uuid"] for rank in range(4)) == sorted(site.cards("t4"))
    assert site.in_ledger_mib("t4") == 4 * 15360


def test_a_gang_that_shares_one_claim_needs_room_for_it_once(site):
    site.claim("both", asking(count=2, where="device.attributes['gpu.nvidia.com'].architecture == 'Ampere'"))
    for raw in gang("three", 3, shared=["both"]):
        site.submit(raw)
    assert [sorted(site.seen_by(f"three-{rank}")[1]) for rank in range(3)] == [sorted(site.cards("a100"))] * 3


def test_a_claim_preempts_gpumem_and_is_preempted_only_with_all_of_its_pods(site, urgent):
    site.claim("shared", asking(memory="30Gi"))
    site.submit(claim_pod(name="low", shared=["shared"]), on="a100")
    site.space.running("low")
    site.submit(claim_pod(name="also-urgent", shared=["shared"], **urgent), on="a100")
    site.submit(share(30000, name="plain"), on="a100")
    site.space.running("plain")
    site.run("claimer", asking(memory="30Gi"), on="a100", pod=urgent)
    assert site.pod_names() == ["also-urgent", "claimer", "low"]

    site.submit(share(30000, name="newcomer", **urgent), on="a100")
    site.space.waiting_event("newcomer", "CardInsufficientMemory")
    assert site.pod_names() == ["also-urgent", "claimer", "low", "newcomer"]
    site.space.delete("newcomer")
    site.submit(claim_pod(name="low-too", shared=["shared"]), on="a100")
    site.space.running("low-too")
    site.space.delete("also-urgent")
    site.submit(share(30000, name="newcomer", **urgent), on="a100")
    site.space.running("newcomer")
    assert site.pod_names() == ["claimer", "newcomer"]


@pytest.mark.parametrize("size", [1, 2], ids=["a pod", "a gang"])
def test_room_that_was_made_is_kept_until_the_victim_s_claim_is_freed(site, urgent, size):
    site.run("victim", asking(count=2), on="a100")
    controllers = site.plane.processes["kube-controller-manager"]
    controllers.send_signal(signal.SIGSTOP)  # It frees a claim after its last pod has gone.
    try:
        pods = gang_of("g", size, **urgent) if size > 1 else [share(30000, **urgent)]
        for raw in pods:
            site.submit(raw, on="a100")
        eventually(lambda: "victim" not in site.pod_names())
        time.sleep(7)  # Room that cannot be used is given up after 5 s.
        waiting = [site.space.get(name)["metadata"].get("annotations", {}) for name in site.pod_names()]
        assert ["slicewise.io/nomination" in each for each in waiting] == [True] * size
    finally:
        controllers.send_signal(signal.SIGCONT)
    for raw in pods:
        site.space.running(raw["metadata"]["name"])


def test_usage_bills_a_shared_claim_once(site):
    site.claim("shared", asking(memory="10Gi"))
    for name in ("a", "b"):
        site.submit(claim_pod(name=name, shared=["shared"]), on="a100")
        site.space.running(name)

    def billed():
        return samples(
            site.rig.metrics, "slicewise_container_gpu_allocation", namespace=site.space.name, container="main"
        )

    eventually(lambda: billed() == [0.25])
    site.space.delete("a", grace_s=1)
    eventually(lambda: site.pod_names() == ["b"] and billed() == [0.25])
    eventually(lambda: site.space.name in output_of("usage", f"--kubeconfig={site.plane.kubeconfig}", "--since=1d"))


def test_explain_reads_the_claims_of_a_manifest(site, tmp_path):
    pod = claim_pod(using("large"), templates=["large"], nodeSelector={"kubernetes.io/hostname": site.nodes["a100"]})
    deployment = {"kind": "Deployment", "metadata": {"name": "d"}, "spec": {"replicas": 3, "template": pod}}
    manifest = tmp_path / "all.json"
    manifest.write_text(json.dumps({"items": [template("large", devices(asking(memory="30Gi"))), deployment]}))
    told = run_slicewise("explain", f"--kubeconfig={site.plane.kubeconfig}", f"--filename={manifest}", "--json")
    assert json.loads(told.stdout)["pods_that_fit"] == 2
    site.ask("p", asking(memory="50Gi"), on="a100")
    assert "memory 40960Mi fits now" in site.rig.tool("explain", "p")


def test_doctor_names_a_class_that_a_peer_has_left_behind(site):
    def findings():
        told = run_slicewise("doctor", f"--kubeconfig={site.plane.kubeconfig}", "--json")
        return json.dumps(next(check for check in json.loads(told.stdout)["checks"] if check["name"] == "dra"))

    assert '"findings": []' in findings()
    path = f"{GROUP}/deviceclasses/gpu.nvidia.com"
    ours = site.api.get(path)["spec"]
    site.api.patch(path, {"spec": {"selectors": [{"cel": {"expression": "device.driver == 'gpu.nvidia.com'"}}]}})
    try:
        assert "gpu.nvidia.com, which publishes no devices" in findings()
    finally:
        site.api.patch(path, {"spec": ours})
