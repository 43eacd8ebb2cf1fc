"""What the tests of gangs ask of their namespace."""

from tests.builders import container, pod
from tests.cluster import eventually

NOMINATION = "slicewise.io/nomination"


class Gangs:
    def __init__(self, rig):
        self.rig, self.space = rig, rig.space
        self.jobs = f"/apis/batch/v1/namespaces/{self.space.name}/jobs"

    def submit(self, *raws):
        for raw in raws:
            self.rig.submit(raw)

    def job(self, name, pods, *, asks=None, annotations=None, on_the_job=None, pod_spec=None, **spec):
        """Indexed, for the real Job controller."""
        annotations = {"slicewise.io/gang-size": "all"} if annotations is None else annotations
        fields = {"restartPolicy": "Never", "nodeSelector": self.rig.selector, **(pod_spec or {})}
        template = pod(container(**(asks or {"gpu": 1})), annotations=annotations, **fields)
        template = {"metadata": {"annotations": annotations}, "spec": template["spec"]}
        spec = {"completionMode": "Indexed", "completions": pods, "parallelism": pods, "template": template, **spec}
        self.space.api.post(self.jobs, {"metadata": {"name": name, "annotations": on_the_job or {}}, "spec": spec})

    def delete_jobs(self):
        self.space.api.delete(f"{self.jobs}?propagationPolicy=Background")

    def pods(self, prefix=""):
        """Those that have not ended, by name."""
        pods = {raw["metadata"]["name"]: raw for raw in self.space.api.get(self.space.pods)["items"]}
        return {
            name: raw
            for name, raw in pods.items()
            if name.startswith(prefix)
            and raw["status"]["phase"] in ("Pending", "Running")
            and "deletionTimestamp" not in raw["metadata"]
        }

    def nodes(self, prefix=""):
        """By the name of each bound pod."""
        return {name: raw["spec"]["nodeName"] for name, raw in self.pods(prefix).items() if "nodeName" in raw["spec"]}

    def running(self, prefix, count, **patience):
        def probe():
            phases = {name: raw["status"]["phase"] for name, raw in self.pods(prefix).items()}
            assert list(phases.values()).count("Running") == count, phases
            return self.nodes(prefix)

        return eventually(probe, **patience)

    def told(self, words, *, reason="GangWaiting"):
        def probe():
            messages = [event["message"] for event in self.space.events(f"reason={reason}")]
            assert any(words in message for message in messages), messages
            return next(message for message in messages if words in message)

        return eventually(probe)

    def waits(self, prefix, because):
        """It says so, none of it is bound, and it holds nothing."""
        message = self.told(because)
        assert self.nodes(prefix) == {}
        assert not any(NOMINATION in raw["metadata"].get("annotations", {}) for raw in self.pods(prefix).values())
        return message
