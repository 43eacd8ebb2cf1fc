import json

import pytest

from lab.client import Client, HttpError
from lab.processes import free_ports
from tests.builders import LOCK, REGISTER, card, container, node, pod, share

LABELS = {
    "nvidia.com/gpu.product": "NVIDIA-A100-SXM4-40GB",
    "nvidia.com/gpu.count": "2",
    "nvidia.com/gpu.memory": "40960",
}


def trial(client, raw, *nodes):
    return client.post("/filter", {"Pod": raw, "Nodes": {"items": nodes}})


def test_a_copy_of_a_full_node_is_taken_as_empty_and_nothing_is_reserved_or_written(rig, space):
    name = rig.add_node()
    rig.place(share(20000, name="old"), name)
    template = space.node(name)
    template["metadata"]["annotations"] |= {REGISTER: json.dumps([card(health=False)]), LOCK: "junk"}
    created = rig.unscheduled(share(20000))
    assert trial(rig.extender, created, node(card(devmem=100), name="small"), template)["Nodes"]["items"] == [template]
    assert (rig.used_mib(name), space.get("p")) == (20000, created)
    assert space.events("involvedObject.name=p") == []


@pytest.mark.parametrize(
    ("raw", "refusal"),
    [
        (share(40960, gpu=2), ""),
        (pod(*(container(f"c{n}", gpu=1, mem=100) for n in range(20))), ""),
        (share(1000, annotations={"nvidia.com/use-gputype": "NVIDIA A100"}), ""),
        (share(1000, annotations={"nvidia.com/use-gputype": "SXM4-40GB"}), ""),
        (share(40961), "needs 40961 MiB, the best card has 40960 MiB free"),
        (share(1000, gpu=3), "needs 3 physical cards, the largest node has 2"),
        (share(1000, annotations={"nvidia.com/use-gputype": "H100"}), "CardTypeMismatch"),
    ],
    ids=["all of it", "every slot", "model with a space", "model with a dash", "memory", "cards", "model"],
)
def test_a_group_with_no_node_is_read_from_its_labels(release, raw, refusal):
    template = node(name="template", labels=LABELS, allocatable={"nvidia.com/gpu": "2"})
    answer = trial(release.extender, raw, template)
    assert answer["Nodes"]["items"] == ([] if refusal else [template])
    assert refusal in (answer["FailedNodes"] or {}).get("template", "")


def test_the_trial_listener_serves_nothing_else_and_uses_the_plugin_s_scaling(rig):
    name, [port] = rig.add_node(), free_ports(1)
    rig.start_scheduler(f"--trial-bind=127.0.0.1:{port}", "--device-memory-scaling=2")
    trials, created = Client(f"http://127.0.0.1:{port}"), rig.unscheduled(share(1000))
    assert trial(trials, share(81920), node(name="template", labels=LABELS))["Nodes"]["items"]
    assert "needs whole nodes" in trials.post("/filter", {"Pod": created, "NodeNames": [name]})["Error"]
    with pytest.raises(HttpError, match="404"):
        trials.post("/bind", rig.bind_args(created, name))
    assert rig.used_mib(name) == 0


def test_five_thousand_whole_nodes_fit_in_one_request(release):
    images = [{"names": [f"registry.example/{'x' * 300}:{number}"], "sizeBytes": 1} for number in range(50)]
    nodes = [
        {**(each := node(name=f"n{number}", labels=LABELS)), "status": {**each["status"], "images": images}}
        for number in range(5000)
    ]
    assert len(trial(release.extender, share(1000), *nodes)["Nodes"]["items"]) == 1
