"""A real Prometheus scrapes the lab, with the chart's rules, while things break."""

import json
import signal

import pytest
import yaml

from lab.assets import asset
from lab.client import Client
from lab.processes import free_ports
from tests.builders import REGISTER, card, share, unique
from tests.cluster import eventually, series
from tests.needs import program


@pytest.fixture
def scheduler(rig):
    return rig.start_scheduler(timings={"agent_restart_s": 0.1, "retry_s": 0.2})


@pytest.fixture
def firing(rig, scheduler, plane, tmp_path):
    """The alerts that fire, as (name, node or namespace). Only their waits are cut."""
    rules = yaml.safe_load(asset("charts/slicewise/files/alerts.yaml").read_text().replace("> 1800", "> 1"))
    for rule in rules["groups"][0]["rules"]:
        rule.pop("for", None)
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    target = {"job_name": "scheduler", "static_configs": [{"targets": [rig.metrics.url.removeprefix("http://")]}]}
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [target],
    }
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))
    name, [port] = unique("prometheus"), free_ports(1)
    flags = [f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/data"]
    plane.processes.start(name, [program("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{port}"])
    client = Client(f"http://127.0.0.1:{port}")

    def read():
        labels = [alert["labels"] for alert in client.get("/api/v1/alerts")["data"]["alerts"]]
        return {(each["alertname"], each.get("node") or each.get("namespace")) for each in labels}

    yield read
    plane.processes.stop(name)


def test_each_trouble_fires_its_alert_and_tells_the_pods_that_it_concerns(rig, space, plane, scheduler, firing):
    failing, corrupt = rig.add_node(card("GPU-a"), card("GPU-b")), rig.add_node()
    [deserted] = rig.start_nodes("")
    plugin = rig.start_plugin(deserted, "--emulate=1xT4")
    rig.wait_for_cards(deserted)
    space.bind_by_hand(share(1000, name="on-a"), failing, "GPU-a,NVIDIA,1000,0:;")
    space.bind_by_hand(share(1000, name="on-b"), failing, "GPU-b,NVIDIA,1000,0:;")
    rig.place(share(1000, name="deserted"), deserted)
    space.running("deserted")
    eventually(lambda: firing() == set())

    space.annotate_node(failing, {REGISTER: json.dumps([card("GPU-a", health=False), card("GPU-b", index=1)])})
    space.annotate_node(corrupt, {REGISTER: "[{"})
    plane.processes.stop(plugin, signal.SIGTERM)
    assert rig.filter(rig.unscheduled(share(99_000)), failing)["FailedNodes"]
    troubles = {
        ("SlicewiseCardHasFailed", failing),
        ("SlicewiseNodeIsClosed", corrupt),
        ("SlicewiseAgentIsDown", deserted),
        ("SlicewisePodsWaitLong", space.name),
    }
    eventually(lambda: firing() == troubles)

    def told(reason):
        return {event["involvedObject"]["name"] for event in space.events(f"reason={reason}")}

    eventually(lambda: (told("CardFailed"), told("DevicePluginDown")) == ({"on-a"}, {"deserted"}))
    gauges = [(each.name, each.labels, each.value) for each in series(rig.metrics, prefix="slicewise_")]
    assert ("slicewise_device_healthy", {"node": failing, "device": "GPU-b"}, 1) in gauges
    assert ("slicewise_pending_pods", {"namespace": space.name, "reason": "CardInsufficientMemory"}, 1) in gauges
    open_nodes = {labels["node"]: value for name, labels, value in gauges if name == "slicewise_node_schedulable"}
    assert open_nodes == {failing: 1, corrupt: 0, deserted: 0}

    space.delete("p")
    space.annotate_node(corrupt, {REGISTER: json.dumps([card()])})
    eventually(lambda: firing() == {("SlicewiseCardHasFailed", failing), ("SlicewiseAgentIsDown", deserted)})
    plane.processes.stop(scheduler)
    eventually(lambda: firing() == {("SlicewiseHasNoLeader", None)})
