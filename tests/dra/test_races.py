"""Writes of an allocation that are forged, repeated, late, or sent to the wrong replica."""

import base64
import json
import signal

import jsonpatch

from lab.client import Client
from lab.processes import free_ports
from lab.release import NAME, NAMESPACE
from tests.claims import GROUP, asking, claim_pod, grants_of, opaque, results_of
from tests.cluster import eventually, samples
from tests.forks import output_of

CONFIGURATION = f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{NAME}-webhook"


def ask_webhook(site, old, new, **fields):
    """As the API server does, but nothing is written. Returns the claim as it would be, or the refusal."""
    ca = site.plane.folder / "webhook-ca.crt"
    ca.write_bytes(base64.b64decode(site.api.get(CONFIGURATION)["webhooks"][0]["clientConfig"]["caBundle"]))
    webhook = Client(f"https://127.0.0.1:{site.rig.release.webhook_port}", ca=ca)
    question = {"uid": "u", "operation": "UPDATE", "oldObject": old, "object": new, **fields}
    response = webhook.post("/webhook/allocations", {"apiVersion": "admission.k8s.io/v1", "request": question})[
        "response"
    ]
    if not response["allowed"]:
        return response["status"]
    return jsonpatch.apply_patch(new, json.loads(base64.b64decode(response["patch"])))


def test_a_forged_booking_is_replaced_by_a_real_one(site):
    claim, pod = site.waiting_by_hand("c", asking(memory="2Gi"))
    grants = [{"request": "gpu", "uuid": site.cards("a100")[1], "memoryMiB": 1, "cores": 100}]
    forged = opaque(apiVersion="slicewise.io/v1", kind="Booking", claim=claim["metadata"]["uid"], grants=grants)
    written = site.write(site.drafted(claim, "a100", pod, config=[{"source": "FromClass", **forged}]))
    assert [(grant["memoryMiB"], grant["cores"]) for grant in grants_of(written)] == [(2048, 0)]
    assert site.in_ledger_mib("a100") == 2048


def test_a_forged_question_neither_shrinks_a_claim_nor_frees_one(site):
    claim, pod = site.waiting_by_hand("c", asking(memory="30Gi"))
    smaller = json.loads(json.dumps(claim).replace("30Gi", "1Gi"))
    assert grants_of(ask_webhook(site, smaller, site.drafted(smaller, "a100", pod)))[0]["memoryMiB"] == 30720
    written = site.write(site.drafted(claim, "a100", pod))
    unallocated = {**written, "status": {}}
    assert ask_webhook(site, unallocated, site.drafted(unallocated, "t4", pod))["code"] == 409
    assert (site.in_ledger_mib("a100"), site.in_ledger_mib("t4")) == (30720, 0)


def test_a_dry_run_books_nothing(site):
    claim, pod = site.waiting_by_hand("c", asking(memory="2Gi"))
    assert grants_of(site.write(site.drafted(claim, "a100", pod), query="?dryRun=All"))[0]["memoryMiB"] == 2048
    assert site.in_ledger_mib("a100") == 0


def test_one_write_gets_one_answer_which_holds_its_room_until_it_is_fenced(site):
    claim, pod = site.waiting_by_hand("c", asking(memory="10Gi"))
    drafted = site.drafted(claim, "a100", pod)
    answers = [ask_webhook(site, claim, drafted) for _ in range(3)]
    assert answers[0] == answers[1] == answers[2]
    site.space.delete("c")  # Its reservation goes with it, and the write may still land.
    assert site.in_ledger_mib("a100") == 10240
    eventually(lambda: site.in_ledger_mib("a100") == 0)
    assert "has been modified" in site.space.refusal(lambda: site.write(drafted))


def test_a_second_draft_on_another_node_waits_until_the_first_is_fenced(site):
    claim, pod = site.waiting_by_hand("c", asking(memory="10Gi"))
    assert grants_of(ask_webhook(site, claim, site.drafted(claim, "a100", pod)))
    assert ask_webhook(site, claim, site.drafted(claim, "t4", pod))["code"] == 409
    assert results_of(site.write(site.drafted(site.read("c"), "t4", pod)))[0]["pool"] == site.nodes["t4"]
    assert (site.in_ledger_mib("a100"), site.in_ledger_mib("t4")) == (0, 10240)


def test_an_allocation_with_no_finalizer_and_no_pod_is_booked_on_the_second_try_and_then_cleared(site):
    claim = site.claim("c", asking(memory="10Gi"))
    assert "try again" in site.space.refusal(lambda: site.write(site.drafted(claim, "a100")))
    assert grants_of(site.write(site.drafted(site.read("c"), "a100")))
    assert site.in_ledger_mib("a100") == 10240
    assert f"{site.space.name}/resourceclaim/c" in output_of("top", f"--kubeconfig={site.plane.kubeconfig}", "--json")
    eventually(lambda: not results_of(site.read("c")) and site.in_ledger_mib("a100") == 0)


def test_a_follower_passes_an_allocation_on_to_the_leader(site):
    (port,), leader = free_ports(1), (site.rig.extender, site.rig.metrics)
    tls = f"--webhook-secret={NAMESPACE}/{NAME}-webhook", f"--webhook-configuration={NAME}-webhook"
    site.rig.start_scheduler(
        "--dra", "--leader-elect", "--leader-elect-identity=other", f"--webhook-bind=127.0.0.1:{port}", *tls
    )
    assert samples(site.rig.metrics, "slicewise_leader") == [0]
    site.rig.extender, site.rig.metrics = leader
    claim, pod = site.waiting_by_hand("c", asking(memory="2Gi"))
    leader_s_port, site.rig.release.webhook_port = site.rig.release.webhook_port, port
    try:
        answer = ask_webhook(site, claim, site.drafted(claim, "a100", pod))
    finally:
        site.rig.release.webhook_port = leader_s_port
    assert grants_of(answer)[0]["memoryMiB"] == site.in_ledger_mib("a100") == 2048


def test_a_new_leader_fences_what_the_last_one_admitted_and_knows_every_booking(site):
    site.run("runs", asking(memory="30Gi"), on="a100")
    site.claim("shared", asking(memory="20Gi"))
    for name in ("a", "b"):
        site.submit(claim_pod(name=name, shared=["shared"]), on="a100")
        site.space.running(name)
    claim, pod = site.waiting_by_hand("late", asking(memory="10Gi"))
    drafted = site.drafted(claim, "a100", pod)
    assert grants_of(ask_webhook(site, claim, drafted))
    site.plane.processes.stop("scheduler", signal.SIGKILL)

    # While the webhook is away, no allocation is written, and claims can still be freed.
    assert "failed calling webhook" in site.space.refusal(lambda: site.write(drafted))
    site.space.delete("runs", grace_s=1)
    eventually(lambda: len(site.api.get(f"{GROUP}/namespaces/{site.space.name}/resourceclaims")["items"]) == 2)

    site.rig.release.start_scheduler()
    site.rig.release.wait_until_ready()
    assert "has been modified" in site.space.refusal(lambda: site.write(drafted))
    assert site.in_ledger_mib("a100") == 20480
