"""`k8s.amazonaws.com/vgpu`, from the webhook to the plugin's reply."""

import json

from lab.client import Client
from lab.kubelet import ENV_ANNOTATION
from lab.processes import free_ports
from tests.builders import RESOURCES, aws_pod, container, init, pod, share
from tests.cluster import assigned, device_variables, eventually, samples


def served(space, name):
    running = space.running(name)
    given = json.loads(running["metadata"]["annotations"][ENV_ANNOTATION])
    assert {container: device_variables(env) for container, env in given.items()} == assigned(running)
    return given


def test_shares_are_parts_of_one_card_in_the_same_ledger_and_follow_its_health(rig, space, machine):
    machine.install("A30", "A30")
    [node], [port] = rig.start_nodes(""), free_ports(1)
    rig.start_plugin(node, *machine.flags, "--vgpu=12", f"--metrics-bind-address=127.0.0.1:{port}", env=machine.env)
    rig.wait_for_cards(node)

    def allocatable():
        return space.node(node)["status"]["allocatable"].get(RESOURCES["vgpu"])

    eventually(lambda: allocatable() == "24")
    rig.submit(share(20000, gpu=2, name="hami"))
    served(space, "hami")
    rig.submit(aws_pod(3, name="three"))
    space.waiting_event("three", "needs 6144 MiB, the best card has 4576 MiB free")
    rig.submit(aws_pod(13, name="many"))
    space.waiting_event("many", "needs 13 shares, the largest card has 12")

    rig.submit(pod(container("a", vgpu=2), container("b", mem=500), container("c", vgpu=1), inits=[init(vgpu=1)]))
    sizes = {
        name: (e["CUDA_DEVICE_MEMORY_LIMIT_0"], e["CUDA_DEVICE_SM_LIMIT"]) for name, e in served(space, "p").items()
    }
    assert sizes == {"init": ("2048m", "8"), "a": ("4096m", "16"), "b": ("500m", "0"), "c": ("2048m", "8")}
    monitor = Client(f"http://127.0.0.1:{port}")
    eventually(lambda: samples(monitor, "hami_vgpu_memory_limit_bytes", pod="p", container="a") == [4096 * 2**20])

    space.delete("hami")
    served(space, "three")
    rig.submit(share(20000, gpu=2, name="late"))
    space.waiting_event("late", "CardInsufficientMemory")
    machine.install("A30", "A30", failed=[1])
    eventually(lambda: allocatable() == "12")


def test_emulated_cards_in_mps_mode_need_no_daemon(rig, space):
    [node] = rig.start_nodes("")
    rig.start_plugin(node, "--emulate=1xT4", "--mode=mps", "--vgpu=48")
    eventually(lambda: space.allocatable(node) == "48")
    rig.submit(aws_pod(12))
    assert served(space, "p")["main"]["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] == "25"
