"""A pod that was booked for a card's physical size, under an agent that registers less."""

import json

from lab.kubelet import ENV_ANNOTATION
from slicewise.cli.entry import main
from tests.builders import share
from tests.cluster import eventually


def test_it_is_served_and_can_shrink_and_a_new_one_of_its_size_is_told_why_not(rig, space, nvml_machine, capsys):
    nvml_machine.install("H100-80GB")
    nvml_machine.reserve(551)
    [node] = rig.start_nodes("")
    rig.start_plugin(node, *nvml_machine.flags, "--memory-margin=1008", env=nvml_machine.env)
    eventually(lambda: space.allocatable(node) == "10")
    [card] = eventually(lambda: space.cards(node))
    assert card["devmem"] == 80000

    space.bind_by_hand(share(81559, name="old"), node, f"{card['id']},NVIDIA,81559,0:;")
    [env] = json.loads(space.running("old")["metadata"]["annotations"][ENV_ANNOTATION]).values()
    assert env["CUDA_DEVICE_MEMORY_LIMIT_0"] == "81559m"
    main(["doctor", f"--kubeconfig={rig.plane.kubeconfig}"])
    assert f"{card['id']} of node {node} is over-committed" not in capsys.readouterr().out
    rig.tool("resize", "old", "--gpumem=81000")
    assert rig.assignment("old") == f"{card['id']},NVIDIA,81000,0:;"

    rig.submit(share(81559, name="new"))
    space.waiting_event("new", "so ask for at most 80000 MiB")
