"""The chart on a control plane that has no real kubelet: its objects are applied, and its pods run as processes."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from lab.assets import asset
from lab.client import Client
from lab.controlplane import ControlPlane
from lab.processes import free_ports

NAME = "slicewise"
NAMESPACE = "kube-system"


class Release:
    """Everything runs with the chart's own arguments, configuration and service accounts."""

    def __init__(self, plane: ControlPlane, values: Mapping[str, object] | None = None) -> None:
        self._plane = plane
        self._processes = plane.processes
        self._extender_port, self.webhook_port, self._metrics_port = free_ports(3)
        self.extender = Client(f"http://127.0.0.1:{self._extender_port}")
        self.metrics = Client(f"http://127.0.0.1:{self._metrics_port}")

        self._values = values or {}
        self._apply(asset("charts/slicewise"))

        self.scheduler_token = plane.token_for(NAMESPACE, f"{NAME}-scheduler")
        self.scheduler_kubeconfig = plane.kubeconfig_for("scheduler", self.scheduler_token)
        self.plugin_kubeconfig = plane.kubeconfig_for("plugin", plane.token_for(NAMESPACE, f"{NAME}-device-plugin"))

    def start_scheduler(self, *more_args: str | Path) -> None:
        chart_args = self._deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        # No kubelet restarts our kube-scheduler, so it needs no gate.
        chart_args = [flag for flag in chart_args if not flag.startswith("--kube-scheduler-")]
        device_config = self._plane.folder / "device-config.yaml"
        device_config.write_text(self._files[device_config.name])
        local_args = [
            f"--leader-elect-resource-namespace={NAMESPACE}",
            f"--device-config-file={device_config}",
            f"--kubeconfig={self.scheduler_kubeconfig}",
            f"--http_bind=127.0.0.1:{self._extender_port}",
            f"--webhook-bind=127.0.0.1:{self.webhook_port}",
            f"--metrics-bind-address=127.0.0.1:{self._metrics_port}",
        ]
        self._start_module("scheduler", "slicewise", *chart_args, *local_args, *more_args)

    def start_kube_scheduler(self, *more_args: str) -> None:
        config = yaml.safe_load(self._files["config.yaml"])
        config["clientConnection"]["kubeconfig"] = str(self.scheduler_kubeconfig)
        for extender in config["extenders"]:
            extender["urlPrefix"] = self.extender.url
        path = self._plane.folder / "kube-scheduler.yaml"
        path.write_text(yaml.safe_dump(config))
        if self._plane.feature_gates:
            more_args += (f"--feature-gates={self._plane.feature_gates}",)
        self._processes.start(
            "our-kube-scheduler",
            [self._plane.tools / "kube-scheduler", "--config", path, "--secure-port=0", *more_args],
        )

    def start_nodes(
        self, layouts: Mapping[str, str], *, name: str = "nodes", idle_after_s: float | None = None, dra: bool = False
    ) -> None:
        """Stand-in kubelets in one process. Each node with a layout also runs the real plugin there."""
        env = {"LAB_DRA": "true"} if dra else {}
        if idle_after_s is not None:
            env["LAB_IDLE_AFTER_S"] = str(idle_after_s)
        if not env:
            self._start_nodes(name, self._plane.kubeconfig, self.plugin_kubeconfig, layouts)
            return
        nodes = [f"{node}={layout}" for node, layout in layouts.items()]
        paths = self._plane.kubeconfig, self.plugin_kubeconfig, self._plane.folder
        command: list[str | Path] = [sys.executable, "-m", "lab.nodes", *paths, *nodes]
        self._processes.start(name, command, env=env)

    def start_plugins(self, layouts: Mapping[str, str], *, name: str, kubeconfig: Path) -> None:
        """Plugins in a process of their own, for kubelets that were started without."""
        self._start_nodes(name, "", kubeconfig, layouts)

    def wait_until_ready(self) -> None:
        self._processes.wait_for("the scheduler", lambda: self.metrics.get("/readyz"))
        self._processes.wait_for("leadership", lambda: "slicewise_leader 1.0" in self.metrics.get("/metrics"))
        wait_for_webhook(self._plane)

    def _apply(self, chart: Path) -> None:
        self.manifest = self._plane.helm(
            *("template", NAME, chart, "--namespace", NAMESPACE, "--values", "-"),
            *("--set", "scheduler.admissionWebhook.customURL.enabled=true"),
            *("--set", f"scheduler.admissionWebhook.customURL.port={self.webhook_port}"),
            stdin=json.dumps(self._values),
        )
        objects = [made for made in yaml.load_all(self.manifest, yaml.CSafeLoader) if made]
        self._deployment: Any = next(made for made in objects if made["kind"] == "Deployment")
        config_maps = (made for made in objects if made["kind"] == "ConfigMap")
        self._files = {name: text for config_map in config_maps for name, text in config_map.get("data", {}).items()}
        without_pods = (made for made in objects if made["kind"] not in ("Deployment", "DaemonSet"))
        self.applied = yaml.safe_dump_all(without_pods)
        self._plane.kubectl("apply", "--filename", "-", stdin=self.applied)

    def _start_module(self, name: str, module: str, *args: str | Path) -> None:
        self._processes.start(name, [sys.executable, "-m", module, *args])

    def _start_nodes(self, name: str, for_kubelets: Path | str, for_plugins: Path, layouts: Mapping[str, str]) -> None:
        nodes = [f"{node}={layout}" for node, layout in layouts.items()]
        self._start_module(name, "lab.nodes", for_kubelets, for_plugins, self._plane.folder, *nodes)


def wait_for_webhook(plane: ControlPlane) -> None:
    """The API server takes a moment to start calling a webhook, and to trust its new CA."""
    container = {"name": "probe", "image": "none", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    pod = {"metadata": {"name": "webhook-probe"}, "spec": {"containers": [container]}}

    def is_mutated() -> bool:
        answer = plane.client.post("/api/v1/namespaces/default/pods?dryRun=All", pod)
        return bool(answer["spec"]["schedulerName"] != "default-scheduler")

    plane.processes.wait_for("the webhook", is_mutated)
