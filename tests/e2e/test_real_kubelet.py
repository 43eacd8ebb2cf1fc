import json
import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

import pytest

from lab.realnode import find_in_node
from lab.release import NAME, NAMESPACE
from tests.builders import REGISTER, container, pod, share
from tests.cluster import booked_mib, eventually
from tests.e2e.conftest import GREEDY_IMAGE, INSTALL
from tests.fake_nvml import NvmlMachine
from tests.kubelet_contract import KubeletContract, runs_as_assigned, start


class TestRealKubelet(KubeletContract):
    pass


def test_only_the_webhook_and_the_metrics_are_reachable_from_outside_the_pod(site):
    address = site.our_pod("scheduler")["status"]["podIP"]

    def is_open(port):
        with socket.socket() as probe:
            return probe.connect_ex((address, port)) == 0

    assert [port for port in (80, 443, 8080, 8443, 9395, 10251, 10259) if is_open(port)] == [8443, 9395]


def test_a_pod_s_own_variable_cannot_show_it_other_cards(site):
    start(site, pod(container(mem=1000, env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}])))
    assert runs_as_assigned(site, "p")["main"]["NVIDIA_VISIBLE_DEVICES"].startswith("GPU-")


def test_an_image_s_own_variable_shows_no_card_to_a_pod_that_asks_for_none(site):
    for name, asks, labels in (
        ("none", {}, {}),
        ("zero", {"gpu": 0}, {}),
        ("exempt", {}, {"hami.io/webhook": "ignore"}),
    ):
        start(site, pod(container(image=GREEDY_IMAGE, **asks), name=name, labels=labels))
    seen = [
        site.read_env(site.space.running(name), "main")["NVIDIA_VISIBLE_DEVICES"] for name in ("none", "zero", "exempt")
    ]
    assert seen == ["none", "none", "all"]


def test_a_tenant_s_pod_cannot_reach_bind(site):
    address = site.our_pod("scheduler")["status"]["podIP"]
    request = r"printf 'POST /bind HTTP/1.0\r\n\r\n'; sleep 1"
    tries = "; ".join(f"({request}) | nc -w 3 {address} {port} 2>&1" for port in (8080, 9395))
    start(site, pod(container(then=f"{tries}; true"), restartPolicy="Never"))
    log = site.log(site.space.in_phase("p", "Succeeded"), "main")
    assert ("Connection refused" in log, "404 Not Found" in log) == (True, True), log


@pytest.mark.parametrize("fate", ["its extender hangs", "its pod freezes"])
def test_the_other_replica_takes_over_when_the_leader_fails(site, fate):
    start(site, share(30000, gpu=2, name="before"))
    runs_as_assigned(site, "before")
    leader = site.our_pod("scheduler")
    assert leader["metadata"]["labels"]["hami.io/scheduler-role"] == "leader"
    # Made beforehand, since the API server may send an admission to the replica that hangs.
    for name, mib in (("p", 10000), ("too-big", 11000)):
        start(site, share(mib, name=name, schedulingGates=[{"name": "held"}]))

    stopped = site.pids_of(leader, *["scheduler"] * (fate == "its extender hangs"))
    for pid in stopped:
        os.kill(pid, signal.SIGSTOP)
    began = time.monotonic()
    eventually(lambda: site.our_pod("scheduler")["metadata"]["name"] != leader["metadata"]["name"])
    for name in ("p", "too-big"):
        site.space.api.patch(f"{site.space.pods}/{name}", {"spec": {"schedulingGates": None}})
    site.space.bound("p")
    print(f"placement stopped for {time.monotonic() - began:.1f} s")
    runs_as_assigned(site, "p")
    site.space.waiting_event("too-big", "10960 MiB free")
    site.plane.client.delete(f"/api/v1/namespaces/{NAMESPACE}/pods/{leader['metadata']['name']}?gracePeriodSeconds=1")


def test_a_restarted_container_keeps_its_card_and_limits(site):
    start(site, share(3000, cores=30))
    before = runs_as_assigned(site, "p")
    for pid in site.pids_of(site.space.get("p")):
        os.kill(pid, signal.SIGKILL)
    eventually(
        lambda: (status := site.space.get("p")["status"]["containerStatuses"][0])["restartCount"] and status["ready"]
    )
    assert runs_as_assigned(site, "p") == before


def test_after_a_reboot_failed_pods_are_replaced_unaided(site):
    template = share(30000, gpu=2, labels={"app": "a"})
    spec = {"selector": {"matchLabels": {"app": "a"}}, "template": {key: template[key] for key in ("metadata", "spec")}}
    replica_sets = f"/apis/apps/v1/namespaces/{site.space.name}/replicasets"
    site.space.api.post(replica_sets, {"metadata": {"name": "a"}, "spec": spec})

    def names():
        return {each["metadata"]["name"] for each in site.space.api.get(site.space.pods)["items"]}

    [old] = eventually(names)
    runs_as_assigned(site, old)
    [kubelet] = find_in_node(site.plane, "--node-labels=gpu=on")
    os.kill(kubelet, signal.SIGSTOP)
    for pid in find_in_node(site.plane):
        if is_in_container(pid, kubelet):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    time.sleep(1)  # For containerd to notice.
    os.kill(kubelet, signal.SIGKILL)

    assert site.space.in_phase(old, "Failed")["status"]["reason"] == "UnexpectedAdmissionError"
    [new] = eventually(lambda: names() - {old}, within_s=120)
    runs_as_assigned(site, new)
    assert sum(booked_mib(site.metrics(), site.node).values()) == 60000
    site.space.api.delete(f"{replica_sets}/a")


def is_in_container(pid, kubelet):
    with suppress(OSError):
        return Path(f"/proc/{pid}/ns/mnt").readlink() != Path(f"/proc/{kubelet}/ns/mnt").readlink()
    return False


def test_applying_the_rendered_chart_again_breaks_nothing(site):
    before = site.our_pod("scheduler")["metadata"]["uid"]
    rendered = site.plane.helm("template", *INSTALL, "--validate", "--is-upgrade")
    site.plane.kubectl("apply", "--filename=-", stdin=rendered)
    start(site, share(1000))
    runs_as_assigned(site, "p")
    assert site.our_pod("scheduler")["metadata"]["uid"] == before


def test_the_chart_s_plugin_finds_the_driver_under_a_driver_root(site):
    root = site.plane.folder / "driver"
    values = {
        "emulate": "",
        "nvidiaDriverRoot": str(root),
        "extraEnvs": [{"name": "FAKE_NVML_DIR", "value": "/driver-root"}],
    }
    site.plane.helm("upgrade", *INSTALL[:-1], "--values=-", "--wait", stdin=json.dumps({"devicePlugin": values}))
    eventually(lambda: "Driver Not Loaded" in site.log(site.our_pod("device-plugin"), "device-plugin"), within_s=60)

    NvmlMachine(root, root).install("H100-80GB", "H100-80GB")
    eventually(lambda: "H100" in site.space.node_annotation(site.node, REGISTER))
    site.wait_until_well()
    start(site, share(70000))
    assert runs_as_assigned(site, "p")["main"]["NVIDIA_VISIBLE_DEVICES"].endswith("-1111-2222-3333-444444444444")


def test_uninstalling_leaves_no_webhook_and_harms_no_pod(site):
    start(site, share(1000))
    runs_as_assigned(site, "p")
    site.plane.helm("uninstall", NAME, f"--namespace={NAMESPACE}", "--wait")
    assert site.plane.kubectl("get", "mutatingwebhookconfigurations,validatingadmissionpolicies", "--output=name") == ""
    eventually(lambda: not (site.kubelet_dir / "device-plugins/nvidia-gpu.sock").exists())
    assert site.space.get("p")["status"]["containerStatuses"][0]["ready"]
