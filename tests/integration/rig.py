"""The nodes and processes that one test adds to the shared control plane."""

import json
import sys
from contextlib import ExitStack

from lab.client import Client
from lab.processes import free_ports
from tests.builders import ALLOCATED, card, node, unique
from tests.cluster import BY_HAND, booked_mib, eventually
from tests.forks import output_of


class Rig:
    def __init__(self, plane, release, space):
        self.plane, self.release, self.space = plane, release, space
        self.extender, self.metrics = release.extender, release.metrics
        self._undo = ExitStack()

    def close(self):
        self._undo.close()

    def add_node(self, *cards, **fields):
        """A node object with no kubelet or plugin behind it, so that nobody releases its lock."""
        name = unique("node")
        labels = {"test": self.space.name, "kubernetes.io/hostname": name, **fields.pop("labels", {})}
        self.plane.client.post("/api/v1/nodes", node(*cards or [card()], name=name, labels=labels, **fields))
        self._undo.callback(self.plane.client.delete, f"/api/v1/nodes/{name}")
        eventually(lambda: booked_mib(self.release.metrics, name))
        return name

    def start_foreign_node(self, layout):
        """A stand-in kubelet, with a stand-in for NVIDIA's plugin."""
        return self.start_nodes(f"{layout}@foreign")[0]

    def start_nodes(self, *layouts, **options):
        """Stand-in kubelets. An empty layout leaves starting the plugin to the test."""
        names = [unique("node") for _ in layouts]
        self.release.start_nodes(dict(zip(names, layouts, strict=True)), name=names[0], **options)
        for name, layout in zip(names, layouts, strict=True):
            eventually(
                lambda name=name: self.plane.client.patch(
                    f"/api/v1/nodes/{name}", {"metadata": {"labels": self.selector}}
                )
            )
            self._undo.callback(self.plane.client.delete, f"/api/v1/nodes/{name}")
            if layout:
                self.wait_for_cards(name)
        self._undo.callback(self._stop, names[0])
        return names

    def wait_for_cards(self, name):
        eventually(lambda: self.space.allocatable(name) not in (None, "0") and booked_mib(self.release.metrics, name))

    def start_plugin(self, node_name, *flags, env=None, kubeconfig=None, timings=None):
        """Return the name under which `plane.processes` knows it."""
        arguments = [f"--node-name={node_name}", f"--kubelet-dir={self.plane.folder / node_name}"]
        arguments += ["--metrics-bind-address=127.0.0.1:0", *flags]
        return self._start("device-plugin", kubeconfig or self.release.plugin_kubeconfig, arguments, env, timings)

    def start_scheduler(self, *flags, kubeconfig=None, ready=True, env=None, timings=None):
        """A second extender, without the chart's flags. From here on, this rig's calls go to it."""
        ports = free_ports(2)
        arguments = [f"--http_bind=127.0.0.1:{ports[0]}", f"--metrics-bind-address=127.0.0.1:{ports[1]}", *flags]
        name = self._start("scheduler", kubeconfig or self.release.scheduler_kubeconfig, arguments, env, timings)
        self.extender, self.metrics = (Client(f"http://127.0.0.1:{port}") for port in ports)
        self.plane.processes.wait_for(name, lambda: self.metrics.get("/readyz" if ready else "/healthz"))
        return name

    @property
    def selector(self):
        return {"test": self.space.name}

    def submit(self, raw):
        """For kube-scheduler to place, on this test's nodes."""
        return self.space.create({**raw, "spec": {**raw["spec"], "nodeSelector": self.selector}})

    def unscheduled(self, raw):
        return self.space.create({**raw, "spec": {**raw["spec"], "schedulerName": BY_HAND}})

    def filter(self, pod, *names):
        return self.extender.post("/filter", {"Pod": pod, "Nodes": None, "NodeNames": names})

    def bind(self, pod, name):
        return self.extender.post("/bind", self.bind_args(pod, name))["Error"]

    def bind_args(self, pod, name):
        metadata = pod["metadata"]
        return {
            "PodName": metadata["name"],
            "PodNamespace": metadata["namespace"],
            "PodUID": metadata["uid"],
            "Node": name,
        }

    def place(self, raw, name):
        pod = self.unscheduled(raw)
        assert self.filter(pod, name)["NodeNames"] == [name]
        assert self.bind(pod, name) == ""
        return self.space.get(pod["metadata"]["name"])

    def tool(self, command, *arguments):
        flags = f"--kubeconfig={self.plane.kubeconfig}", f"--namespace={self.space.name}"
        return output_of(command, *flags, *arguments)

    def used_mib(self, name):
        return sum(booked_mib(self.metrics, name).values())

    def assignment(self, pod_name):
        return self.space.bound(pod_name)["metadata"]["annotations"][ALLOCATED]

    def _start(self, command, kubeconfig, arguments, env, timings):
        """`timings` shortens waits that no flag sets, as {FIELD: SECONDS} of the service's `Timings`."""
        name = unique(command)
        program = ["tests.integration.timed", json.dumps(timings)] if timings else ["slicewise"]
        words = [sys.executable, "-m", *program, command, f"--kubeconfig={kubeconfig}", *arguments]
        self.plane.processes.start(name, words, env=env)
        self._undo.callback(self._stop, name)
        return name

    def _stop(self, name):
        if name in self.plane.processes:
            self.plane.processes.stop(name)
