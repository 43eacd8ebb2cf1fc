"""Each of the doctor's checks, by breaking that thing; and the other commands that look at a cluster."""

import base64
import json
import os
import pty
import select
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import yaml

from lab.release import NAME, NAMESPACE
from slicewise.cli.entry import main
from tests.builders import ALLOCATED, ASSIGNED_NODE, HANDSHAKE, LOCK, card, container, pod, share
from tests.cluster import BY_HAND, eventually
from tests.forks import output_of
from webhook.certificates import make_ca

WEBHOOK = f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{NAME}-webhook"


def doctor(plane, capsys, *flags):
    """The exit status, and the findings by check. No check may be skipped."""
    status, found = main(["doctor", f"--kubeconfig={plane.kubeconfig}", *flags]), {}
    lines = capsys.readouterr().out.splitlines()
    for line, cure in zip(lines, [*lines[1:], ""], strict=True):
        assert not line.startswith("skipped"), line
        if line.startswith("PROBLEM"):
            check, _, problem = line[9:].partition(": ")
            found[check] = f"{found.get(check, '')}{problem} {cure.strip()}\n"
    return status, found


@contextmanager
def patched(api, path, change):
    before = api.get(path)
    api.patch(path, change)
    try:
        yield
    finally:
        api.patch(path, {key: before[key] for key in change})


def test_each_fault_on_a_node_is_found_with_its_cure(rig, space, plane, capsys):
    [well] = rig.start_nodes("1xT4")
    rig.submit(share(1000))
    space.running("p")
    assert doctor(plane, capsys) == (0, {})

    old = "2025-03-01T10:00:00Z"
    silent = rig.add_node(card(slicewise={"version": 1}), annotations={HANDSHAKE: "Deleted_2025-03-01 10:00:00"})
    locked = rig.add_node(annotations={LOCK: old}, allocatable={"nvidia.com/gpu": "1"})
    theirs = container(image="nvcr.io/nvidia/k8s-device-plugin:v0.17.0")
    space.create(pod(theirs, name="nvidia-device-plugin-x", nodeName=well))
    space.writer.patch(f"{space.pods}/p", {"metadata": {"annotations": {ALLOCATED: None}}})
    card_id = space.cards(well)[0]["id"]
    space.create({**(raw := share(1000, name="unserved")), "spec": {**raw["spec"], "schedulerName": BY_HAND}})
    space.set_phase("unserved", "Running")
    binding = {"name": "unserved", "annotations": {ALLOCATED: f"{card_id},NVIDIA,1000,0:;", ASSIGNED_NODE: well}}
    space.writer.post(f"{space.pods}/unserved/binding", {"metadata": binding, "target": {"name": well}})
    eventually(lambda: len(json.loads(space.node_annotation(well, "slicewise.io/node-disagreements") or "{}")) == 3)

    status, found = doctor(plane, capsys)
    assert (status, list(found)) == (1, ["plugins", "handshakes", "locks", "competitors", "bookings", "switch"])
    assert f"node {silent} takes no new pods: NodePluginDown" in found["plugins"]
    assert f"the plugin of node {silent} does not answer" in found["handshakes"]
    assert (
        found["locks"]
        == f"node {locked} is locked, but that dates from {old} cure: kubectl annotate node {locked} {LOCK}-\n"
    )
    assert [
        text in found["competitors"] for text in ("but its kubelet has 1", "nvidia-device-plugin-x is another")
    ] == [True] * 2
    assert [text in found["bookings"] for text in ("unserved is booked", "/p runs on a card that another")] == [
        True
    ] * 2
    assert f"HAMi's plugin still serves 1 node, such as {locked} cure: next, move a node pool" in found["switch"]


def test_each_fault_of_the_installation_is_found(rig, space, plane, release, capsys):
    rig.start_nodes("1xT4")
    config_map = f"/api/v1/namespaces/{NAMESPACE}/configmaps/{NAME}-scheduler"
    config = yaml.safe_load(space.api.get(config_map)["data"]["config.yaml"])
    config["extenders"][0]["nodeCacheCapable"] = False
    expired = base64.b64encode(make_ca(datetime.now(UTC) - timedelta(days=4000)).certificate).decode()
    entries = [
        {**each, "clientConfig": {**each["clientConfig"], "caBundle": expired}}
        for each in space.api.get(WEBHOOK)["webhooks"]
    ]
    for name in ("our-kube-scheduler", "scheduler"):  # The second would repair the bundle.
        plane.processes.stop(name)
    try:
        with patched(space.api, config_map, {"data": {"config.yaml": yaml.safe_dump(config)}}):
            space.api.patch(WEBHOOK, {"webhooks": entries})
            status, found = doctor(plane, capsys)
    finally:
        release.start_scheduler()
        release.start_kube_scheduler()
        release.wait_until_ready()
    assert (status, list(found)) == (1, ["webhook", "certificate", "extender", "leader"])
    causes = "cannot use the webhook", "is valid only until", "lacks nodeCacheCapable", "nobody renews the Lease"
    assert [cause in text for cause, text in zip(causes, found.values(), strict=True)] == [True] * 4


def test_we_place_nothing_while_hami_s_scheduler_serves_our_name(rig, space, plane, capsys):
    node = rig.add_node()
    rival = pod(container(), name="rival", labels={"app.kubernetes.io/component": "hami-scheduler"}, nodeName=node)
    space.create(rival)  # A tenant's.
    probe = rig.unscheduled(share(1000, name="probe"))
    assert rig.filter(probe, node)["NodeNames"] == [node]
    space.api.post(f"/api/v1/namespaces/{NAMESPACE}/pods", rival)
    try:
        eventually(lambda: f"in pod {NAMESPACE}/rival; scale that to 0" in rig.filter(probe, node)["Error"])
        assert "next, scale HAMi's scheduler to 0" in doctor(plane, capsys)[1]["switch"]
        rig.submit(share(1000))
        space.waiting_event("p", "also serves the name hami-scheduler")
    finally:
        space.api.delete(f"/api/v1/namespaces/{NAMESPACE}/pods/rival?gracePeriodSeconds=0")
    assert space.bound("p")["metadata"]["labels"] == {ASSIGNED_NODE: node}


def test_explain_top_and_simulate_on_a_live_cluster(rig, space, plane, tmp_path):
    node = rig.add_node()
    rig.place(share(18000, name="holder"), node)
    rig.submit(share(8000))
    assert rig.tool("explain", "pod/p").splitlines()[1:] == [
        f"  1 node: CardInsufficientMemory: needs 8000 MiB, the best card has 6000 MiB free ({node})",
        f"The nearest room, on {node}, is held by {space.name}/holder (18000 MiB).",
        f"The smallest change: gpumem 6000 fits now on {node}.",
    ]
    assert "container main has GPU-a: 18000 MiB and 0 cores" in rig.tool("explain", "holder")
    (tmp_path / "pods.yaml").write_text(yaml.safe_dump_all([pod(container(mem="2Gi")), share("1m", name="bad")]))
    told = rig.tool("explain", "-f", tmp_path / "pods.yaml")
    assert (f"/p fits now on {node}." in told, "/bad would be refused: invalid nvidia.com/gpumem" in told) == (
        True,
        True,
    )

    kubeconfig = f"--kubeconfig={plane.kubeconfig}"
    (tmp_path / "more.csv").write_text("sn,cpu_milli,memory_mib,gpu,model\nnew,8000,9000,1,NVIDIA A30\n")
    what_if = "simulate", kubeconfig, "--from-cluster", "--policy=binpack"
    assert "0 of 1" in output_of(*what_if)
    assert "1 of 1" in output_of(*what_if, f"--nodes={tmp_path}/more.csv")

    terminal, its_end = pty.openpty()
    watch = [sys.executable, "-m", "slicewise", "top", kubeconfig, "--watch"]
    with subprocess.Popen(watch, stdout=its_end, env={**os.environ, "PYTHONUTF8": "1"}) as top:
        try:
            shown = b""
            for bar in ("▒" * 8 + "·" * 2, "▒" * 3 + "·" * 7):
                while bar.encode() not in shown:
                    assert select.select([terminal], [], [], 30)[0], shown.decode()
                    shown += os.read(terminal, 4096)
                if bar.count("▒") == 8:
                    space.delete("holder")
        finally:
            top.kill()
    assert b"the largest request that fits is 6000 MiB with 100 cores" in shown
