"""Through the webhook and the stock kube-scheduler."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab._priorities import add_priority_class
from tests.builders import ALLOCATED, HANDSHAKE, LOCK, REGISTER, RESOURCES, card, container, pod, share
from tests.cluster import booked_mib, eventually
from tests.integration.injector import write_certificate


def test_fifty_pods_at_once_for_one_node_all_bind_at_the_first_try(rig, space):
    [node] = rig.start_nodes("8xA30")
    with ThreadPoolExecutor(25) as pool:
        list(pool.map(lambda number: rig.submit(share(1000, name=f"p{number}")), range(50)))
    for number in range(50):
        space.running(f"p{number}")
    assert space.events("reason=FailedScheduling") == []
    assert sorted(booked_mib(rig.metrics, node).values()) == [6000] * 6 + [7000] * 2


def test_pods_that_are_released_at_once_bind_at_the_first_try(rig, space):
    rig.start_nodes("4xA30")
    names = [f"p{number}" for number in range(4)]
    for name in names:
        rig.submit(pod(container(gpu=1), name=name, schedulingGates=[{"name": "g"}]))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: space.api.patch(f"{space.pods}/{name}", {"spec": {"schedulingGates": None}}), names))
    assert len({space.running(name)["metadata"]["annotations"][ALLOCATED] for name in names}) == 4
    assert space.events("type=Warning") == []


@pytest.mark.parametrize(
    ("asks", "message"),
    [
        ({"gpu": 2, "mem": 100}, "needs 2 physical cards, the largest node has 1"),
        ({"gpu": 1}, "leaving out nvidia.com/gpumem asks for a whole card"),
    ],
)
def test_the_event_clears_up_what_a_count_means(rig, space, asks, message):
    rig.place(share(1000, name="old"), rig.add_node())
    rig.submit(pod(container(**asks)))
    assert message in space.waiting_event("p", message)


def test_a_waiting_pod_starts_when_a_node_registers_its_cards(rig, space):
    [node] = rig.start_nodes("")
    rig.submit(share(1000))
    space.waiting_event("p", "node unregistered")
    rig.start_plugin(node, "--emulate=1xT4")
    space.running("p")


def test_a_hung_plugin_expires_and_a_live_one_does_not_whatever_the_clocks_say(rig, space, plane):
    live, hung = rig.start_nodes("", "")
    plugins = [rig.start_plugin(node, "--emulate=1xA30", env={"TZ": "EST5"}) for node in (live, hung)]
    for node in (live, hung):
        rig.wait_for_cards(node)
    rig.place(share(3000, name="old"), hung)
    space.running("old")
    rig.start_scheduler("--handshake-timeout=3s", env={"TZ": "CST-8"})

    plane.processes[plugins[1]].send_signal(signal.SIGSTOP)
    space.annotate_node(live, {HANDSHAKE: "Requesting_2001-01-01 00:00:00"})
    space.annotate_node(hung, {HANDSHAKE: "Requesting_2099-01-01 00:00:00"})
    created = rig.unscheduled(share(1000))
    assert eventually(lambda: rig.filter(created, hung)["FailedNodes"])[hung].startswith("NodePluginDown")
    assert (rig.filter(created, live)["NodeNames"], rig.used_mib(hung)) == ([live], 3000)

    plane.processes.stop(plugins[1])
    rig.start_plugin(hung, "--emulate=1xA30")
    eventually(lambda: rig.filter(created, hung)["NodeNames"])


@pytest.mark.parametrize(("policy", "same_node"), [("binpack", True), ("spread", False)])
def test_the_node_policy_of_a_pod(rig, space, policy, same_node):
    rig.start_nodes("1xA30", "1xA30")
    rig.submit(share(1000, name="first"))
    first = space.running("first")["spec"]["nodeName"]
    rig.submit(share(1000, annotations={"hami.io/node-scheduler-policy": policy}))
    assert (space.running("p")["spec"]["nodeName"] == first) is same_node


@pytest.mark.parametrize("preferred_exists", [True, False])
def test_a_soft_preference_outweighs_packing_which_decides_otherwise(rig, space, preferred_exists):
    fuller, emptier = rig.add_node(), rig.add_node(labels={"nice": "yes"} if preferred_exists else {})
    space.bind_by_hand(share(9000, name="first"), fuller, "GPU-a,NVIDIA,9000,0:;")
    eventually(lambda: rig.used_mib(fuller) == 9000)
    wish = {"weight": 100, "preference": {"matchExpressions": [{"key": "nice", "operator": "Exists"}]}}
    rig.submit(share(1000, affinity={"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}))
    assert space.bound("p")["spec"]["nodeName"] == (emptier if preferred_exists else fuller)
    assert rig.used_mib(fuller) + rig.used_mib(emptier) == 10000


def test_a_pod_with_a_node_name_is_booked_and_run_there(rig, space):
    nodes = rig.start_nodes("1xA30", "1xA30")
    rig.submit(share("3k", nodeName=nodes[1]))
    assert space.running("p")["spec"]["nodeName"] == nodes[1]
    assert [rig.used_mib(node) for node in nodes] == [0, 3000]


def test_the_event_gives_each_cause_with_its_numbers(rig, space):
    small = rig.add_node(card(devmem=6000))
    rig.add_node(card(devmem=5000))
    rig.add_node(card(type="NVIDIA T4"))
    space.annotate_node(bare := rig.add_node(), {REGISTER: None})
    eventually(lambda: not booked_mib(rig.metrics, bare))
    rig.submit(share(8000, annotations={"nvidia.com/use-gputype": "A30"}))
    message = space.waiting_event(
        "p", f"2 CardInsufficientMemory: needs 8000 MiB, the best card has 6000 MiB free ({small})"
    )
    assert "1 CardTypeMismatch" in message
    assert "1 node unregistered" in message


@pytest.mark.parametrize("how", ["deleted", "Succeeded", "Failed"])
def test_a_terminating_pod_keeps_its_share_and_a_waiting_pod_gets_it_after(rig, space, how):
    node = rig.add_node()
    rig.place(share(20000, name="old"), node)
    space.annotate_node(node, {LOCK: None})
    if how == "deleted":
        space.delete("old", grace_s=60)
    rig.submit(share(20000))
    space.waiting_event("p", "4000 MiB free")
    space.delete("old") if how == "deleted" else space.set_phase("old", how)
    assert rig.assignment("p") == "GPU-a,NVIDIA,20000,0:;"


def test_a_node_of_an_old_plugin_is_asked_and_is_usable_only_while_it_reports(rig, space):
    text = "GPU-a,10,32768,100,NVIDIA-Tesla V100-PCIE-32GB,0,true:"
    node = rig.add_node(annotations={REGISTER: text, HANDSHAKE: "Deleted_2024.09.28 10:00:00"})
    rig.submit(pod(container(percent=50)))
    space.waiting_event("p", "NodePluginDown: the device plugin has stopped")
    space.annotate_node(node, {HANDSHAKE: "Reported 2024-09-28 10:00:00.123456789 +0000 UTC m=+30.1"})
    assert rig.assignment("p") == "GPU-a,NVIDIA,16384,0:;"
    new = rig.add_node(annotations={REGISTER: text, HANDSHAKE: "Reported 2024-09-28 10:00:00"})
    eventually(lambda: space.node_annotation(new, HANDSHAKE).startswith("Requesting_"))


def test_a_pod_without_a_gpu_that_names_our_scheduler_is_bound_without_the_lock(rig, space):
    node = rig.add_node(annotations={LOCK: "2025-03-01T10:00:00Z"})
    rig.submit(pod(container(), schedulerName="hami-scheduler"))
    assert space.bound("p")["spec"]["nodeName"] == node


def test_preemption_for_cpu_spares_a_node_whose_cards_would_not_fit(rig, space):
    small, large = rig.add_node(card(devmem=1000)), rig.add_node()
    add_priority_class(space.api, space.name, 1000)
    # One victim would do on the small node and two are needed on the large, so kube-scheduler prefers the small.
    for name, node, cpu in (("a", small, 8), ("b", large, 4), ("c", large, 4)):
        space.create(pod(container(limits={"cpu": cpu}), name=name, nodeName=node))
    rig.submit(pod(container(mem=8000, limits={"cpu": 8}), priorityClassName=space.name))
    assert eventually(lambda: space.get("p")["status"]["nominatedNodeName"]) == large
    assert "deletionTimestamp" not in space.get("a")["metadata"]


def test_hami_s_kube_scheduler_configuration_works(rig, space, plane, tmp_path):
    write_certificate(tmp_path)
    rig.start_nodes("1xA30")
    rig.start_scheduler(f"--cert_file={tmp_path}/crt", f"--key_file={tmp_path}/key")
    extender = {
        "urlPrefix": rig.extender.url.replace("http:", "https:"),
        "enableHTTPS": True,
        "tlsConfig": {"insecure": True},
        "filterVerb": "filter",
        "bindVerb": "bind",
        "nodeCacheCapable": True,
        "weight": 1,
        "httpTimeout": "30s",
        "managedResources": [{"name": name, "ignoredByScheduler": True} for name in RESOURCES.values()],
    }
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"kubeconfig": str(plane.kubeconfig)},
        "profiles": [{"schedulerName": space.name}],
        "extenders": [extender],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    plane.processes.start(
        space.name, [plane.tools / "kube-scheduler", f"--config={tmp_path}/config", "--secure-port=0"]
    )
    try:
        rig.submit(share(3000, cores=30, schedulerName=space.name))
        assert space.running("p")["metadata"]["annotations"][ALLOCATED].endswith(",NVIDIA,3000,30:;")
    finally:
        plane.processes.stop(space.name)
