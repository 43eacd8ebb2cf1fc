"""Slices from the webhook to the card, with the plugin as a process."""

import json

from lab.client import Client
from lab.kubelet import ENV_ANNOTATION
from lab.processes import free_ports
from tests.builders import SLICES, container, init, pod, share, slices
from tests.cluster import eventually, samples, series
from tests.forks import output_of
from tests.unit.placement.test_mig_placement import mig_cards

EXISTING = "slicewise.io/node-nvidia-slices"


def served(space, name):
    """The pod's slices, having checked that its containers were given just those."""
    annotations = space.running(name)["metadata"]["annotations"]
    own = json.loads(annotations[SLICES])
    given = [
        uuid
        for env in json.loads(annotations[ENV_ANNOTATION]).values()
        for uuid in env["NVIDIA_VISIBLE_DEVICES"].split(",")
    ]
    assert (given, {each["state"] for each in own}) == ([each["migUUID"] for each in own], {"inUse"})
    return own


def on_card(space, node):
    listed = json.loads(space.node_annotation(node, EXISTING) or '{"instances": []}')["instances"]
    return sorted((each["profile"], each["state"]) for each in listed)


def start(rig, machine, *flags):
    machine.install("A100-40GB")
    [node] = rig.start_nodes("")
    process = rig.start_plugin(node, *machine.flags, "--mode=mig", *flags, env=machine.env)
    eventually(lambda: rig.space.allocatable(node) == "7")
    return node, process


def test_slices_are_made_shown_counted_kept_over_a_restart_and_destroyed(rig, space, machine):
    [port] = free_ports(1)
    node, process = start(rig, machine, f"--metrics-bind-address=127.0.0.1:{port}")
    quotas = f"/api/v1/namespaces/{space.name}/resourcequotas"
    space.api.post(quotas, {"metadata": {"name": "q"}, "spec": {"hard": {"limits.nvidia.com/gpumem": "36000"}}})
    asks = {"nvidia.com/mig-3g.20gb": "1", "mig.das.com/1g.5gb-plus-me": "1"}
    rig.submit(pod(container("a", limits=asks), container("b", mem=3000), inits=[init(limits=asks)]))
    own = served(space, "p")
    assert [each["profile"] for each in own] == ["3g.20gb", "1g.5gb+me"] * 2 + ["1g.5gb"]
    everything = [("1g.5gb", "inUse"), ("1g.5gb+me", "inUse"), ("3g.20gb", "inUse")]
    eventually(lambda: on_card(space, node) == everything)
    eventually(lambda: space.api.get(f"{quotas}/q")["status"]["used"]["limits.nvidia.com/gpumem"] == "29696")
    rig.submit(slices("2g.10gb", name="over"))
    space.waiting_event("over", "ResourceQuotaNotFit")
    space.delete("over")

    uuids = {each["migUUID"] for each in own}
    for metrics, name in (
        (rig.metrics, "hami_node_gpu_mig_instance_info"),
        (Client(f"http://127.0.0.1:{port}"), "hami_mig_device_info"),
    ):
        eventually(lambda m=metrics, n=name: uuids <= {s.labels["mig_uuid"] for s in series(m) if s.name == n})
    assert samples(rig.metrics, "slicewise_slice_state", node=node, state="inUse", pod="p") == [1] * 3

    rig.submit(slices("1g.5gb", name="gone"))
    served(space, "gone")
    rig.plane.processes.stop(process)
    space.delete("gone")
    process = rig.start_plugin(node, *machine.flags, "--mode=mig", env=machine.env)
    eventually(lambda: on_card(space, node) == everything)

    # A reboot: the instances are gone, and the kubelet fails the pod before the plugin is back.
    rig.plane.processes.stop(process)
    machine.lose_instances()
    space.set_phase("p", "Failed")
    rig.start_plugin(node, *machine.flags, "--mode=mig", env=machine.env)
    rig.submit(slices("4g.20gb", "2g.10gb", name="replacement"))
    served(space, "replacement")
    space.set_phase("replacement", "Succeeded")
    eventually(lambda: on_card(space, node) == [])


def test_a_slice_is_staged_by_the_filter_and_created_by_the_bind(rig, space):
    node = rig.add_node(*mig_cards("A30"))
    waiting = rig.unscheduled(pod(container(gpu=1, limits={"nvidia.com/mig-2g.12gb": "1"})))
    rig.filter(waiting, node)
    assert samples(rig.metrics, "slicewise_slice_state", node=node, state="staged", pod="p") == [1]
    assert rig.bind(waiting, node) == ""
    place = {"gpuUUID": "GPU-0", "profile": "2g.12gb", "placement": {"start": 0, "size": 2}}
    assert json.loads(space.get("p")["metadata"]["annotations"][SLICES]) == [
        {**place, "containerIndex": 0, "deviceIndex": 0, "state": "created"}
    ]
    top = json.loads(output_of("top", "--json", f"--kubeconfig={rig.plane.kubeconfig}"))
    [shown] = next(each["devices"] for each in top["nodes"] if each["name"] == node)
    assert shown["slices"] == [{"profile": "2g.12gb", "start": 0, "state": "created", "pod": f"{space.name}/p"}]


def test_a_failure_fails_one_pod_and_an_orphan_keeps_its_place(rig, space, nvml_machine):
    node, _ = start(rig, nvml_machine)
    failing = nvml_machine.folder / "mig-fails"
    failing.write_text("nvmlGpuInstanceCreateComputeInstance")
    rig.submit(slices("7g.40gb", name="unlucky"))
    assert "Insufficient Resources" in space.in_phase("unlucky", "Failed")["status"]["message"]
    assert json.loads(space.get("unlucky")["metadata"]["annotations"][SLICES])[0]["state"] == "processing"

    failing.write_text("nvmlComputeInstanceDestroy")
    rig.submit(slices("7g.40gb", name="first"))
    served(space, "first")
    space.delete("first")
    eventually(lambda: samples(rig.metrics, "slicewise_slice_state", node=node, state="orphaned") == [1])
    rig.submit(share(1000))
    space.waiting_event("p", "CardMigTopologyInfeasible")
    rig.submit(slices("1g.6gb", name="unknown"))
    space.waiting_event("unknown", "it asks for 1g.6gb, and they have 1g.5gb, 2g.10gb")
    failing.unlink()
    served(space, "p")


def cut_by_hand(nvml_machine, clock, *, slice_count):
    """Fill a card with equal instances. Return its UUID, and theirs."""
    nvml_machine.install("A100-40GB", states={0: "mig"})
    source, hardware = nvml_machine.source(clock), nvml_machine.mig(None)
    [card] = source.read()
    source.close()
    shape = next(shape for shape in hardware.shapes(card.uuid) if shape.slice_count == slice_count)
    for place in shape.starts:
        hardware.create_compute_instance(card.uuid, hardware.create_gpu_instance(card.uuid, shape, place), shape)
    return card.uuid, {instance.inner[0].uuid for instance in hardware.instances(card.uuid)}


def test_what_hami_left_on_a_card_is_destroyed_on_request_once_its_pods_have_ended(rig, space, nvml_machine, clock):
    card_id, _ = cut_by_hand(nvml_machine, clock, slice_count=1)
    [node] = rig.start_nodes("")
    space.bind_by_hand(share(4864, name="theirs"), node, f"{card_id}[0-3],NVIDIA,4864,0:;")
    space.set_phase("theirs", "Running")
    rig.start_plugin(node, *nvml_machine.flags, "--mode=mig", "--destroy-foreign-mig", env=nvml_machine.env)
    eventually(lambda: on_card(space, node) == [("1g.5gb", "foreign")] * 7)
    space.delete("theirs")
    rig.submit(slices("7g.40gb"))
    assert [own["profile"] for own in served(space, "p")] == ["7g.40gb"]


def test_instances_that_the_operator_made_are_served_under_both_static_strategies(rig, space, nvml_machine, clock):
    _, made = cut_by_hand(nvml_machine, clock, slice_count=3)
    [node] = rig.start_nodes("")
    given = set()
    for strategy, raw in (("single", pod(container(gpu=1), name="single")), ("mixed", slices("3g.20gb", name="mixed"))):
        process = rig.start_plugin(node, *nvml_machine.flags, f"--mig-strategy={strategy}", env=nvml_machine.env)
        eventually(lambda s=strategy: space.allocatable(node) == "2" and space.cards(node)[0]["mode"] == f"mig-{s}")
        rig.submit(raw)
        given |= {each["migUUID"] for each in served(space, strategy)}
        rig.plane.processes.stop(process)
    assert given == made
