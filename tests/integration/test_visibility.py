"""Events, metrics and `slicewise top`."""

import json
import os

import pytest

from lab.errors import LabError
from tests.builders import card, container, pod, share
from tests.cluster import eventually, samples, series
from tests.forks import output_of

MIB = 2**20


def top(kubeconfig, *flags):
    return output_of("top", f"--kubeconfig={kubeconfig}", *flags)


def devices_in_top(kubeconfig, name, *flags):
    return next(node for node in json.loads(top(kubeconfig, "--json", *flags))["nodes"] if node["name"] == name)[
        "devices"
    ]


def test_hami_s_events_are_written_once_each(rig, space):
    name = rig.add_node()
    rig.place(share(20000), name)
    waiting = rig.unscheduled(share(8000, name="waits"))
    for _ in range(3):
        rig.filter(waiting, name)
    rig.bind(waiting, name)

    def events():
        items = space.events("source=hami-scheduler")
        return [(e["involvedObject"]["name"], e["type"], e["reason"], e["message"].partition(": ")[0]) for e in items]

    eventually(lambda: len(events()) >= 5)
    assert events() == [
        ("p", "Normal", "FilteringSucceed", f"find fit node({name})"),
        ("p", "Normal", "BindingSucceed", f"Successfully binding node [{name}] to {space.name}/p"),
        ("waits", "Warning", "FilteringFailed", f"1 nodes CardInsufficientMemory({name})"),
        ("waits", "Warning", "FilteringFailed", "no available node, 1 nodes do not meet"),
        ("waits", "Warning", "BindingFailed", f"the pod no longer fits node {name}"),
    ]


def test_metrics_have_hami_s_names_and_labels_and_our_own(rig, space):
    model = 'NVIDIA "A30"\n'
    name = rig.add_node(card(type=model))
    assert samples(rig.metrics, "GPUDeviceMemoryLimit") == []
    rig.start_scheduler("--legacy-metrics")
    rig.place(share(6000, cores=30), name)
    rig.filter(rig.unscheduled(share(20000, name="waits")), name)

    new_card = {"zone": "vGPU", "node": name, "device_uuid": "GPU-a", "device_index": "0", "device_type": model}
    old_place = {"zone": "vGPU", "nodeid": name, "deviceuuid": "GPU-a", "deviceidx": "0"}
    old_card = {**old_place, "devicetype": model}
    new_pod = {
        "zone": "vGPU",
        "namespace": space.name,
        "node": name,
        "pod": "p",
        "container_index": "0",
        "device_uuid": "GPU-a",
    }
    old_pod = {
        "zone": "vGPU",
        "podnamespace": space.name,
        "nodename": name,
        "podname": "p",
        "containeridx": "0",
        "deviceuuid": "GPU-a",
    }
    billed = {
        "container": "main",
        "pod": "p",
        "namespace": space.name,
        "node": name,
        "queue": "default",
        "model": model,
    }
    assert {each.name: (each.labels, each.value) for each in series(rig.metrics) if name in each.labels.values()} == {
        "slicewise_container_gpu_allocation": (billed, 0.3),
        "hami_gpu_memory_limit_bytes": (new_card, 24000 * MIB),
        "hami_gpu_core_limit_ratio": (new_card, 100),
        "hami_gpu_memory_allocated_bytes": ({**new_card, "device_cores": "100"}, 6000 * MIB),
        "hami_gpu_core_allocated_ratio": (new_card, 30),
        "hami_gpu_shared_count": (new_card, 1),
        "hami_node_gpu_overview": ({**new_card, "device_cores": "100", "device_memory_limit": "24000"}, 6000 * MIB),
        "hami_node_gpu_memory_allocated_ratio": (new_card, 0.25),
        "hami_vgpu_memory_allocated_bytes": (new_pod, 6000 * MIB),
        "hami_vgpu_core_allocated_ratio": (new_pod, 30),
        "slicewise_gpu_foreign_memory_bytes": (new_card, 0),
        "slicewise_device_healthy": ({"node": name, "device": "GPU-a"}, 1),
        "slicewise_node_schedulable": ({"node": name}, 1),
        "GPUDeviceMemoryLimit": (old_card, 24000 * MIB),
        "GPUDeviceCoreLimit": (old_card, 100),
        "GPUDeviceMemoryAllocated": ({**old_card, "devicecores": "100"}, 6000 * MIB),
        "GPUDeviceCoreAllocated": (old_card, 30),
        "GPUDeviceSharedNum": (old_card, 1),
        "nodeGPUOverview": ({**old_card, "devicecores": "100", "devicememorylimit": "24000"}, 6000 * MIB),
        "nodeGPUMemoryPercentage": (old_place, 0.25),
        "vGPUMemoryAllocated": (old_pod, 6000 * MIB),
        "vGPUCoreAllocated": (old_pod, 30),
        "vGPUPodsDeviceAllocated": ({**old_pod, "deviceusedcore": "30"}, 6000 * MIB),
        "vGPUMemoryPercentage": (old_pod, 0.25),
        "vGPUCorePercentage": (old_pod, 30),
    }
    ours = (
        "slicewise_decision_seconds_count",
        "slicewise_lock_wait_seconds_count",
        "slicewise_ledger_age_seconds",
        "hami_build_info",
    )
    assert [samples(rig.metrics, each) for each in ours] == [[2], [1], [0], [1]]
    assert samples(rig.metrics, "slicewise_refusals_total", reason="CardInsufficientMemory") == [1]


def test_top_shows_free_room_and_who_holds_the_rest_with_read_access_only(rig, space, plane):
    name = rig.add_node(card("GPU-a"), card("GPU-b", health=False, type="NVIDIA \x1b[2J"))
    rig.place(share(18000, cores=30), name)
    plane.kubectl("create", "serviceaccount", "reader", f"--namespace={space.name}")
    kubeconfig = plane.kubeconfig_for(space.name, plane.token_for(space.name, "reader"))
    with pytest.raises(LabError, match=r"refused GET /api/v1/nodes with 403: [^\n]*ClusterRole slicewise-viewer"):
        top(kubeconfig)
    plane.kubectl("create", "clusterrole", space.name, "--verb=list", "--resource=nodes,pods")
    plane.kubectl(
        "create",
        "clusterrolebinding",
        space.name,
        f"--clusterrole={space.name}",
        f"--serviceaccount={space.name}:reader",
    )

    first, second = eventually(lambda: devices_in_top(kubeconfig, name))
    assert first == {
        "id": "GPU-a",
        "model": "NVIDIA A30",
        "healthy": True,
        "fault": "",
        "cordoned": False,
        "memory_mib": 24000,
        "free_memory_mib": 6000,
        "free_cores": 70,
        "free_slots": 9,
        "foreign_memory_mib": 0,
        "index": 0,
        "mode": "hami-core",
        "topology": {"numa": "0"},
        "cores": 100,
        "booked_memory_mib": 18000,
        "used_memory_mib": None,
        "holders": [{"pod": f"{space.name}/p", "memory_mib": 18000, "cores": 30}],
        "slices": [],
        "pods": [f"{space.name}/p"],
    }
    assert (second["healthy"], second["pods"]) == (False, [])
    table = top(kubeconfig, "--wide")
    for row in (
        f"{name} GPU-a NVIDIA A30 hami-core numa=0 ok 18000 - 6000 / 24000 70 9 0 {space.name}/p",
        f"{space.name} NVIDIA 1 18000 30 Quotas are not readable",
    ):
        assert row in " ".join(table.split())
    assert ("GPU-b takes no new pods" in table, "\x1b" in table) == (True, False)


def test_foreign_memory_is_shown_and_subtracted_on_request(rig, space, plane, machine):
    machine.install("A30")
    [name] = rig.start_nodes("")
    rig.start_plugin(name, *machine.flags, env=machine.env, timings={"foreign_report_spacing_s": 1})
    rig.wait_for_cards(name)
    machine.hold_memory(12000, pid=os.getpid())
    eventually(lambda: samples(rig.metrics, "slicewise_gpu_foreign_memory_bytes", node=name) == [12000 * MIB])
    [shown] = devices_in_top(plane.kubeconfig, name, "--subtract-foreign-memory")
    assert (shown["foreign_memory_mib"], shown["free_memory_mib"]) == (12000, 12576)

    created = rig.unscheduled(pod(container(gpu=1, mem=16000)))
    assert rig.filter(created, name)["NodeNames"] == [name]
    rig.start_scheduler("--subtract-foreign-memory")
    assert "needs 16000 MiB, the best card has 12576 MiB free" in rig.filter(created, name)["FailedNodes"][name]
    machine.hold_memory(0, pid=0)
    eventually(lambda: rig.filter(created, name)["NodeNames"])
