"""`cordon`, `drain` and `uncordon`."""

import json
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from protocol.codecs.cordon import CORDON_NOTES
from tests.builders import LOCK, card, share
from tests.cluster import eventually
from tests.forks import run_slicewise

CORDON = "hami.io/device-cordon"
FIRST, SECOND = "GPU-11111111-aaaa", "GPU-11112222-bbbb"


@pytest.fixture
def node(rig):
    return rig.add_node(card(FIRST), card(SECOND))


@pytest.fixture
def slicewise(plane):
    def run(*arguments, status=0):
        done = run_slicewise(*arguments, f"--kubeconfig={plane.kubeconfig}")
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return run


def hold(space, node, name, card_id):
    raw = share(1000, name=name)
    raw["metadata"]["labels"] = {"app": name}
    space.bind_by_hand(raw, node, f"{card_id},NVIDIA,1000,0:;")


def is_evicted(space, name):
    return "deletionTimestamp" in space.get(name)["metadata"]


def test_a_cordoned_card_shows_its_reason_and_takes_no_pod_until_it_is_uncordoned(rig, space, node, slicewise):
    assert "Would cordon card 0" in slicewise("cordon", node, "--card=0", "--dry-run")
    assert space.node_annotation(node, CORDON) is None

    space.annotate_node(node, {CORDON: "1"})
    slicewise("cordon", f"node/{node}", "--card", FIRST[:12].lower(), "--reason", "fan \x1b[31m, Lüfter")
    assert space.node_annotation(node, CORDON) == f"{FIRST},{SECOND}"
    notes = space.node_annotation(node, CORDON_NOTES)
    assert "Already cordoned" in slicewise("cordon", node, "--card=0")
    assert space.node_annotation(node, CORDON_NOTES) == notes

    [shown] = [each for each in json.loads(slicewise("top", "--json"))["nodes"] if each["name"] == node]
    cordon = shown["devices"][0]["cordon"]
    assert f"it is cordoned since {cordon['since']}: fan \\x1b[31m, Lüfter" in slicewise("top")
    waiting = rig.unscheduled(share(1000))
    assert eventually(lambda: rig.filter(waiting, node)["FailedNodes"])[node].startswith("CardCordoned")

    slicewise("uncordon", node, "--card=0")
    assert (space.node_annotation(node, CORDON), space.node_annotation(node, CORDON_NOTES)) == (SECOND, None)
    assert "Not cordoned" in slicewise("uncordon", node, "--card=0")
    assert eventually(lambda: rig.filter(waiting, node)["NodeNames"]) == [node]


def test_an_unknown_node_or_card_gets_the_nearest_names(space, node, slicewise):
    assert f"the nearest names are {node}" in slicewise("cordon", node[:-1], "--card=0", status=1)
    assert f"it has card 0 ({FIRST}), card 1 ({SECOND})" in slicewise("drain", node, "--card=2", status=1)
    assert "could be card 0" in slicewise("cordon", node, "--card=GPU-1111", status=1)
    assert "the limit is 256" in slicewise("cordon", node, "--card=0", f"--reason={'x' * 257}", status=2)
    assert space.node_annotation(node, CORDON) is None


def test_the_doctor_s_cure_removes_a_cordon_that_names_no_card(space, node, slicewise):
    space.annotate_node(node, {CORDON: f"GPU-replaced,{FIRST}"})
    cure = f"slicewise uncordon {node} --card=GPU-replaced"
    assert cure in slicewise("doctor", status=1)
    slicewise(*cure.split()[1:])
    assert space.node_annotation(node, CORDON) == FIRST


def test_a_drain_evicts_only_that_card_s_pods_and_waits_for_their_budgets(space, node, slicewise):
    for name, card_id in (("free", FIRST), ("guarded", FIRST), ("beside", SECOND)):
        hold(space, node, name, card_id)
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    space.api.patch(f"{space.pods}/guarded/status", {"status": ready})
    budgets = f"/apis/policy/v1/namespaces/{space.name}/poddisruptionbudgets"
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    space.api.post(budgets, {"metadata": {"name": "b"}, "spec": spec})
    eventually(lambda: space.api.get(f"{budgets}/b")["status"]["currentHealthy"] == 1)

    plan = slicewise("drain", node, "--card=0", "--dry-run")
    assert f"Would evict 2 pods: {space.name}/free, {space.name}/guarded" in plan
    assert (space.node_annotation(node, CORDON), is_evicted(space, "free")) == (None, False)

    cut_short = slicewise("drain", node, "--card=0", "--timeout=100ms", status=1)
    assert f"{space.name}/free is stopping; {space.name}/guarded waits for its disruption budget" in cut_short
    assert [is_evicted(space, name) for name in ("free", "guarded")] == [True, False]

    with ThreadPoolExecutor(1) as pool:
        again = pool.submit(slicewise, "drain", node, "--card=0", "--timeout=60s")
        space.delete("free")
        space.api.delete(f"{budgets}/b")
        eventually(lambda: is_evicted(space, "guarded"))
        assert not again.done()
        space.delete("guarded")
        assert f"{space.name}/guarded is off the card; 0 pods left\nThe card is empty" in again.result()
    assert (is_evicted(space, "beside"), space.node_annotation(node, CORDON)) == (False, FIRST)


def test_a_drain_waits_for_a_bind_that_began_before_it_and_stops_at_an_uncordon(rig, space, node, slicewise):
    late = rig.unscheduled(share(1000, name="late"))
    space.annotate_node(node, {LOCK: f"2025-03-01T10:00:00Z,{space.name},late"})
    with ThreadPoolExecutor(1) as pool:
        drain = pool.submit(slicewise, "drain", node, "--card=0", "--timeout=60s", status=1)
        eventually(lambda: space.node_annotation(node, CORDON))
        assert not wait([drain], timeout=1).done
        annotations = {"hami.io/vgpu-node": node, "hami.io/vgpu-devices-allocated": f"{FIRST},NVIDIA,1000,0:;"}
        binding = {"metadata": {"name": late["metadata"]["name"], "annotations": annotations}, "target": {"name": node}}
        space.writer.post(f"{space.pods}/late/binding", binding)
        eventually(lambda: is_evicted(space, "late"))
        space.annotate_node(node, {CORDON: None})
        assert "somebody has uncordoned the card" in drain.result()


def test_on_request_a_failed_card_is_drained_by_itself(rig, space, plane, machine):
    machine.install("A30", "A30")
    [name] = rig.start_nodes("")
    rig.start_plugin(name, *machine.flags, env=machine.env)
    rig.wait_for_cards(name)
    for pod_name, each in zip(("hit", "beside"), space.cards(name), strict=True):
        rig.submit(share(1000, name=pod_name, annotations={"nvidia.com/use-gpuuuid": each["id"]}))
        space.running(pod_name)
    rig.start_scheduler("--drain-failed-cards", timings={"failed_for_s": 0.5})
    machine.install("A30", "A30", failed=[0])
    [event] = eventually(lambda: space.events("reason=CardDrained"))
    assert (event["involvedObject"]["name"], "has failed" in event["message"]) == ("hit", True)
    eventually(lambda: [each["metadata"]["name"] for each in space.api.get(space.pods)["items"]] == ["beside"])
