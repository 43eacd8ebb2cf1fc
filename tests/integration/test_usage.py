"""Usage, from a scheduler of its own into a namespace of its own, and through a real Prometheus."""

import json
import time
from datetime import datetime

import pytest

from lab.client import Client
from lab.processes import free_ports
from tests.builders import card, container, pod
from tests.cluster import eventually, samples
from tests.forks import output_of
from tests.needs import program


@pytest.fixture
def record(rig):
    """Starts a scheduler. A quarter of a card of the model Q is held by one of this test's pods."""
    node = rig.add_node(card(type="NVIDIA-Q", devmem=24000))
    rig.place(pod(container(gpu=1, mem=6000), name="quarter", labels={"team": "blue"}), node)
    flags = f"--usage-namespace={rig.space.name}", "--usage-interval=0.3s", "--usage-labels=team"
    return lambda: rig.start_scheduler(*flags, kubeconfig=rig.plane.kubeconfig)


def bill(rig, *flags):
    where = f"--kubeconfig={rig.plane.kubeconfig}", f"--usage-namespace={rig.space.name}"
    return json.loads(output_of("usage", "--since=30d", "--json", *where, *flags))


def head_of(rig):
    return json.loads(
        rig.space.api.get(f"/api/v1/namespaces/{rig.space.name}/configmaps/slicewise-usage")["data"]["head"]
    )


def test_a_restart_bills_nothing_twice_and_its_gap_is_reported(rig, record):
    first = record()
    eventually(lambda: head_of(rig)["rows"])
    rig.plane.processes.stop(first)
    stopped = head_of(rig)["through"]
    second = record()
    eventually(lambda: head_of(rig)["gaps"] and head_of(rig)["through"] > head_of(rig)["gaps"][0][1] + 1)
    rig.plane.processes.stop(second)

    head, report = head_of(rig), bill(rig, "--by=namespace,label:team", "--price=Q=3600")
    seconds = head["through"] - head["since"]
    [row] = [row for row in report["rows"] if row["namespace"] == rig.space.name]
    assert row["gpuHours"] * 3600 == pytest.approx(0.25 * seconds, abs=0.05)
    assert (row["label:team"], row["gpuCost"] + row["gpuCostIdle"]) == ("blue", pytest.approx(seconds, abs=0.2))
    assert (len(report["gaps"]), head["gaps"][0][0]) == (1, stopped)


def test_damaged_totals_are_set_aside(rig, record):
    config_maps, data = f"/api/v1/namespaces/{rig.space.name}/configmaps", {"version": "1", "head": '{"since": 1'}
    rig.space.api.post(config_maps, {"metadata": {"name": "slicewise-usage"}, "data": data})
    assert "is left out" in bill(rig)["notes"][0]
    record()
    eventually(lambda: bill(rig)["rows"])
    kept = [each["data"] for each in rig.space.api.get(config_maps)["items"] if "damaged" in each["metadata"]["name"]]
    assert kept == [data]


def test_prometheus_has_it_for_each_pod(rig, record, tmp_path):
    record()
    assert samples(rig.metrics, "slicewise_container_gpu_allocation", pod="quarter", container="main") == [0.25]
    target = {"targets": [rig.metrics.url.removeprefix("http://")]}
    job = {"job_name": "slicewise", "scrape_interval": "500ms", "static_configs": [target]}
    (tmp_path / "p.yaml").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    flags = f"--config.file={tmp_path}/p.yaml", f"--storage.tsdb.path={tmp_path}/db", f"--web.listen-address={address}"
    rig.plane.processes.start("prometheus", [program("prometheus"), *flags])
    try:
        eventually(lambda: Client(f"http://{address}").get("/api/v1/query?query=slicewise_leader")["data"]["result"])
        time.sleep(3)
        report = json.loads(output_of("usage", "--since=5min", "--by=pod", "--json", f"--prometheus={address}"))
    finally:
        rig.plane.processes.stop("prometheus")
    seconds = (datetime.fromisoformat(report["to"]) - datetime.fromisoformat(report["from"])).total_seconds()
    [row] = [row for row in report["rows"] if row["pod"] == f"{rig.space.name}/quarter"]
    assert (seconds >= 2, row["gpuHours"] * 3600, report["gaps"]) == (True, pytest.approx(0.25 * seconds, abs=0.01), [])
