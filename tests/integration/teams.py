"""Queues on the shared control plane: their ConfigMap, and a namespace for each."""

import json

from tests.cluster import Space, eventually, samples
from tests.forks import output_of

CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"


class Teams:
    def __init__(self, rig):
        self.rig, self.api = rig, rig.space.api
        self.a, self.b = rig.space, Space(rig.plane, rig.space.writer)
        self.api.post(CONFIG_MAPS, {"metadata": {"name": "queues"}, "data": {"queues.yaml": "reserveAfter: never"}})

    def close(self):
        self.b.clear()
        self.api.delete(f"{CONFIG_MAPS}/queues")
        eventually(lambda: not samples(self.rig.release.metrics, "slicewise_pool_cards"))

    def write(self, text):
        self.api.patch(f"{CONFIG_MAPS}/queues", {"data": {"queues.yaml": text}})

    def define(self, a=None, b=None, **more):
        """Returns once they are in force."""
        queues = {"a": {"namespaces": [self.a.name], **(a or {})}, "b": {"namespaces": [self.b.name], **(b or {})}}
        text = json.dumps({"minRuntime": "0s", "queues": queues, **more}, indent=1)
        self.write(text)
        eventually(lambda: self.state()["queues.yaml"] == text)

    def state(self):
        return self.api.get(f"{CONFIG_MAPS}/queues-state").get("data", {})

    def submit(self, space, *raws):
        for raw in raws:
            space.create({**raw, "spec": {**raw["spec"], "nodeSelector": self.rig.selector}})

    def run(self, space, *raws):
        self.submit(space, *raws)
        for raw in raws:
            space.running(raw["metadata"]["name"])

    def names(self, space):
        return sorted(raw["metadata"]["name"] for raw in self.api.get(space.pods)["items"])

    def told(self, space, reason, words):
        def probe():
            messages = [event["message"] for event in space.events(f"reason={reason}")]
            assert any(words in message for message in messages), messages
            return next(message for message in messages if words in message)

        return eventually(probe)

    def tool(self, command, *arguments):
        return output_of(command, f"--kubeconfig={self.rig.plane.kubeconfig}", *arguments)

    def report(self):
        return {queue["name"]: queue for queue in json.loads(self.tool("queue", "--json"))["queues"]}
