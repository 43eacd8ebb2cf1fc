"""A test's own namespace on a real control plane."""

import json
import time

from prometheus_client.parser import text_string_to_metric_families

from lab.client import HttpError
from lab.errors import LabError
from tests.builders import ALLOCATED, ASSIGNED_NODE, BIND_PHASE, REGISTER, TO_ALLOCATE, unique

# No kube-scheduler serves this name, so a test can play that part itself.
BY_HAND = "by-hand"


def eventually(probe, *, within_s=30):
    """Return the probe's first true result. It asks less often as time passes, to leave the cores to the cluster."""
    started = time.monotonic()
    while True:
        is_last_try = time.monotonic() - started > within_s
        try:
            result = probe()
        except (LabError, AssertionError, KeyError):
            if is_last_try:
                raise
        else:
            if result:
                return result
            assert not is_last_try, f"still {result!r} after {within_s} s"
        waited_s = time.monotonic() - started
        time.sleep(min(0.04 + waited_s / 10, 0.5))


def series(metrics, *, prefix=""):
    """Parsing is slow, so a probe names what it looks for."""
    lines = [line for line in metrics.get("/metrics").splitlines(keepends=True) if line.startswith(prefix)]
    return [sample for family in text_string_to_metric_families("".join(lines)) for sample in family.samples]


def samples(metrics, name, **labels):
    named = (sample for sample in series(metrics, prefix=name) if sample.name == name)
    return [sample.value for sample in named if labels.items() <= sample.labels.items()]


def booked_mib(metrics, node_name):
    """Per card, from the scheduler's metrics."""
    cards = series(metrics, prefix="hami_gpu_memory_allocated_bytes{")
    return {card.labels["device_uuid"]: card.value / 2**20 for card in cards if card.labels["node"] == node_name}


def assigned(pod):
    """Per container that has cards, the variables that the pod's annotation promises."""
    containers = [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]
    segments = pod["metadata"]["annotations"][ALLOCATED].split(";")[:-1]
    promised = {}
    for container, segment in zip(containers, segments, strict=True):
        if cards := [piece.split(",") for piece in segment.split(":") if piece]:
            promised[container["name"]] = {
                "NVIDIA_VISIBLE_DEVICES": ",".join(card[0] for card in cards),
                **{f"CUDA_DEVICE_MEMORY_LIMIT_{index}": f"{card[2]}m" for index, card in enumerate(cards)},
                "CUDA_DEVICE_SM_LIMIT": cards[0][3],
            }
    return promised


def device_variables(env):
    prefixes = ("NVIDIA_VISIBLE", "CUDA_DEVICE_MEMORY_LIMIT", "CUDA_DEVICE_SM")
    return {name: value for name, value in env.items() if name.startswith(prefixes) and value != "void"}


class Space:
    def __init__(self, plane, writer):
        """`writer` is a client that may write assignments."""
        self.plane, self.api, self.writer = plane, plane.client, writer
        self.name = unique("test")
        self.pods = f"/api/v1/namespaces/{self.name}/pods"
        self.api.post("/api/v1/namespaces", {"metadata": {"name": self.name}})
        eventually(lambda: self.api.get(f"/api/v1/namespaces/{self.name}/serviceaccounts/default"))

    def create(self, pod):
        return self.api.post(self.pods, pod)

    def get(self, name):
        return self.api.get(f"{self.pods}/{name}")

    def delete(self, name, *, grace_s=0):
        self.api.delete(f"{self.pods}/{name}?gracePeriodSeconds={grace_s}")

    def clear(self, *, grace_s=0):
        self.api.delete(f"{self.pods}?gracePeriodSeconds={grace_s}")
        eventually(lambda: not self.api.get(self.pods)["items"], within_s=90)

    def set_phase(self, name, phase):
        self.api.patch(f"{self.pods}/{name}/status", {"status": {"phase": phase}})

    def in_phase(self, name, phase, *, within_s=60):
        def probe():
            pod = self.get(name)
            assert pod["status"]["phase"] == phase, json.dumps(pod["status"])
            return pod

        return eventually(probe, within_s=within_s)

    def running(self, name, **patience):
        return self.in_phase(name, "Running", **patience)

    def bound(self, name, **patience):
        return eventually(lambda: (pod := self.get(name))["spec"]["nodeName"] and pod, **patience)

    def events(self, fields):
        return self.api.get(f"/api/v1/namespaces/{self.name}/events?fieldSelector={fields}")["items"]

    def waiting_event(self, name, containing):
        """Wait for kube-scheduler's event about why the pod is not placed."""

        def probe():
            messages = [
                event["message"] for event in self.events(f"involvedObject.name={name},reason=FailedScheduling")
            ]
            assert any(containing in message for message in messages), messages
            return next(message for message in messages if containing in message)

        message = eventually(probe)
        assert "nodeName" not in self.get(name)["spec"]
        return message

    def bind_by_hand(self, pod, node_name, assignment=None, more=None):
        """As another scheduler would, and with no lock."""
        name = self.create({**pod, "spec": {**pod["spec"], "schedulerName": BY_HAND}})["metadata"]["name"]
        annotations = {
            ALLOCATED: assignment,
            TO_ALLOCATE: assignment,
            ASSIGNED_NODE: node_name,
            BIND_PHASE: "allocating",
            **(more or {}),
        }
        metadata = {"name": name, "annotations": annotations if assignment else {}}
        self.writer.post(f"{self.pods}/{name}/binding", {"metadata": metadata, "target": {"name": node_name}})

    def node(self, name):
        return self.api.get(f"/api/v1/nodes/{name}")

    def node_annotation(self, name, key):
        return self.node(name)["metadata"].get("annotations", {}).get(key)

    def annotate_node(self, name, annotations):
        self.api.patch(f"/api/v1/nodes/{name}", {"metadata": {"annotations": annotations}})

    def cards(self, node_name):
        return json.loads(self.node(node_name)["metadata"]["annotations"][REGISTER])

    def allocatable(self, node_name):
        return self.node(node_name)["status"]["allocatable"].get("nvidia.com/gpu")

    def refusal(self, call):
        """The server's message, or nothing if it accepts the call."""
        try:
            call()
        except HttpError as error:
            body = str(error).partition(": ")[2]
            return json.loads(body)["message"] if body.startswith("{") else body
        return ""
