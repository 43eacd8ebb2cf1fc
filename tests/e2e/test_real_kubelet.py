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
from protocol.codecs.pod_use import used_memory
from tests.builders import SLICES, as_pod, container, pod, share, slices
from tests.cluster import assigned, booked_mib, device_variables, eventually, samples
from tests.e2e.site import CARD_NODES, CUDA_IMAGE, GREEDY_IMAGE, INSTALL, RealSite
from tests.kubelet_contract import KubeletContract, runs_as_assigned, start


class TestRealKubelet(KubeletContract):
    pass


def test_only_the_webhook_and_the_metrics_are_reachable_from_outside_the_pod(site):
    address = site.our_pod("scheduler")["status"]["podIP"]

    def is_open(port):
        with socket.socket() as probe:
            return probe.connect_ex((address, port)) == 0

    assert [port for port in (80, 443, 8080, 8443, 9395, 10250, 10251, 10259) if is_open(port)] == [9395, 10250]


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
    assert seen == ["void", "void", "all"]


def test_a_container_is_held_to_its_memory_and_shows_its_use(site):
    share_bytes = 3000 * 2**20
    commands = rf"open 0\ninfo\nnvml 0 1\nalloc plain {share_bytes}\nalloc plain {2**20}\n"
    script = f"""
        echo "$(ls {CARD_NODES}) 40960 160 ok A100" > /tmp/cards
        for file in /usr/local/vgpu/limits /usr/local/vgpu/new /etc/ld.so.preload; do touch $file 2>&1; done
        (printf '{commands}'; sleep 3600) | env -i FAKE_NVML_DIR=/tmp CUDA_DEVICE_MEMORY_LIMIT_0=99g $(which client)
    """
    fields = {"mem": 3000, "image": CUDA_IMAGE, "command": ["sh", "-c", script]}
    opt_out = [{"name": "CUDA_DISABLE_CONTROL", "value": "true"}]
    start(
        site,
        pod(container("root", env=opt_out, **fields), container("user", securityContext={"runAsUser": 1000}, **fields)),
    )
    running = site.space.running("p")

    def was_held(name):
        log = site.log(running, name)
        answers = ["0", f"0 {share_bytes} {share_bytes}", f"0 {share_bytes} {share_bytes} 0", "0 0", "2 1"]
        assert [line for line in log.splitlines() if line[0].isdigit()] == answers, log
        assert log.count("Read-only file system") == 3, log
        return True

    eventually(lambda: was_held("root") and was_held("user"))

    def measured(metric):
        return samples(site.node_metrics(), metric, namespace=site.space.name, pod="p")

    eventually(lambda: measured("slicewise_container_over_limit_total") == [1, 1])
    assert measured("hami_vgpu_memory_used_bytes") == measured("hami_vgpu_memory_limit_bytes") == [share_bytes] * 2
    eventually(lambda: sum(used_memory(as_pod(site.space.get("p"))).values()) >= 3000)  # For its owner to see.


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
    site.kill_containers_of(site.space.get("p"))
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


def test_an_upgrade_and_its_rollback_lose_no_pod_and_no_limit(site):
    start(site, share(3000, cores=30))
    before = runs_as_assigned(site, "p")
    folder = site.kubelet_dir / f"slicewise/containers/{site.space.get('p')['metadata']['uid']}_main"

    def on_host():
        return {each.name: (each.stat().st_ino, each.read_bytes()) for each in folder.iterdir() if each.name != "usage"}

    def ours():
        return {each["metadata"]["uid"] for name in ("scheduler", "device-plugin") for each in site.our_pods(name)}

    def pending():
        return len(site.space.api.get(f"{site.space.pods}?fieldSelector=status.phase=Pending")["items"])

    files, arrived = on_host(), []
    upgrade = "upgrade", *INSTALL, "--set=devicePlugin.deviceSplitCount=12"
    for command, slots in ((upgrade, "24"), (("rollback", NAME, f"--namespace={NAMESPACE}"), "20")):
        earlier = ours()
        site.plane.helm(*command)
        while ours() & earlier or site.space.allocatable(site.node) != slots:
            assert len(arrived) < 100
            if pending() < 10:  # On a busy machine, a growing backlog would keep the upgrade from ever ending.
                arrived.append(f"arrival-{len(arrived)}")
                start(site, pod(container(mem=1000, then="true"), name=arrived[-1], restartPolicy="Never"))
            time.sleep(1.5)
    for name in arrived:
        ended = site.space.in_phase(name, "Succeeded", within_s=120)
        assert device_variables(site.read_env(ended, "main")) == assigned(ended)["main"]
    print(f"{len(arrived)} pods arrived meanwhile")
    assert site.space.get("p")["status"]["containerStatuses"][0]["restartCount"] == 0
    assert (runs_as_assigned(site, "p"), on_host()) == (before, files)
    eventually(lambda: sum(booked_mib(site.metrics(), site.node).values()) == 3000)


class TestMig:
    @pytest.fixture(scope="class")
    @staticmethod
    def sliced(plane):
        site = RealSite(plane)
        flags = "--set=devicePlugin.emulate=1xA100-40GB", "--set=devicePlugin.mode=mig"
        plane.helm("upgrade", *INSTALL[:-1], *flags, "--wait")
        eventually(lambda: site.space.allocatable(site.node) == "7", within_s=60)

    def uuid_of(self, site, name):
        running = site.space.running(name)
        [own] = json.loads(running["metadata"]["annotations"][SLICES])
        assert site.read_env(running, "main")["NVIDIA_VISIBLE_DEVICES"] == own["migUUID"]
        return own["migUUID"]

    def test_seven_small_slices_run_an_eighth_waits_and_then_the_whole_card_is_one(self, sliced, site):
        names = [f"p{number}" for number in range(7)]
        for name in names:
            start(site, slices("1g.5gb", name=name))
        assert len({self.uuid_of(site, name) for name in names}) == 7
        start(site, slices("1g.5gb", name="eighth"))
        site.space.waiting_event("eighth", "no placement for the slice is free; it needs 1g.5gb")
        start(site, slices("7g.40gb"))
        for name in ("eighth", *names):
            site.space.delete(name, grace_s=1)
        uuid = self.uuid_of(site, "p")

        # The card loses its instances, as at a reboot, under a pod that the kubelet keeps.
        instances = site.kubelet_dir / "slicewise/emulated-mig.json"
        instances.write_text(json.dumps([1, {site.space.cards(site.node)[0]["id"]: []}]))
        site.kill_containers_of(site.space.get("p"))
        eventually(lambda: (s := site.space.get("p")["status"]["containerStatuses"][0])["restartCount"] and s["ready"])
        assert (self.uuid_of(site, "p"), uuid in instances.read_text()) == (uuid, True)
