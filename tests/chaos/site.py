"""The soak's cluster: its processes, its hardware, and the proxy between Slicewise and the API server."""

import json
import os
import signal

from lab._priorities import add_priority_class
from lab.errors import LabError
from lab.release import NAME, NAMESPACE
from tests.builders import REGISTER
from tests.chaos.releases import ReleaseFromSource
from tests.cluster import eventually
from tests.forks import ForkingProcesses

CARDS_PER_NODE = 4
CARD_MIB = 24576
NODES_PER_SLICED = 5
PLUGIN_PROCESSES = 5
MAIN, SIDE = "main", "side"
"""The namespaces."""


class ThriftyProcesses(ForkingProcesses):
    """The soak keeps every core busy. Go's programs then do more with one thread and more memory."""

    def start(self, name, command, *, env=None):
        thrift = {"GOMAXPROCS": os.environ.get("GOMAXPROCS", "1"), "GOGC": os.environ.get("GOGC", "400")}
        return super().start(name, command, env=thrift | (env or {}))


class Site:
    def __init__(self, plane, proxy, *, nodes):
        self.plane, self.proxy, self.processes, self.api = plane, proxy, plane.processes, plane.client
        self.nodes = [f"node-{number}" for number in range(nodes)]
        self.sliced = self.nodes[-(nodes // NODES_PER_SLICED) :]
        self.cards = CARDS_PER_NODE * nodes
        # The nodes of each process. Two kubelets are apart, so that they can hang while the others work.
        self.plugins = {f"plugins-{each}": self.nodes[each::PLUGIN_PROCESSES] for each in range(PLUGIN_PROCESSES)}
        self.kubelets = {"kubelets": self.nodes[1:-1], "frail-kubelets": [self.nodes[0], self.nodes[-1]]}
        scheduler = {"preemption": True, "resizeNamespaces": ["*"], "queues": {"existingConfigMap": "queues"}}
        self.release = ReleaseFromSource(plane, {"scheduler": scheduler, "dra": {"enabled": True}})
        # The proxy tells the processes apart by these.
        self.tokens = {name: plane.token_for(NAMESPACE, f"{NAME}-device-plugin") for name in self.plugins}
        self.tokens["scheduler"] = self.release.scheduler_token
        self._kubeconfigs = {name: proxy.kubeconfig(token) for name, token in self.tokens.items()}

    def start(self, *, source=None):
        """With a source tree, from its chart and its code."""
        if source:
            self.release.apply_chart_of(source)
            self.release.sources = dict.fromkeys(self.tokens, source)
        add_priority_class(self.api, "urgent", 9)
        for name in (MAIN, SIDE):
            self.api.post("/api/v1/namespaces", {"metadata": {"name": name}})
        self._spare_the_api_server_events()
        for name in self.nodes:
            self.set_cards(name)
        for name, nodes in self.kubelets.items():
            self.release.start_nodes(dict.fromkeys(nodes, ""), name=name)
        self.start_missing()
        self.release.wait_until_ready()
        eventually(self.has_all_cards, within_s=60)
        for name in self.nodes:  # Once a node has no managedFields, the API server stops working them out.
            self.api.patch(f"/api/v1/nodes/{name}", {"metadata": {"managedFields": [{}]}})

    def set_cards(self, node_name, *, last_mib=CARD_MIB):
        """With 0 MiB, the node's last card is gone."""
        last = [{"model": "A30", "memory_mib": last_mib}] if last_mib else []
        draft = self._layout(node_name).with_suffix(".new")
        draft.write_text(json.dumps({"cards": [{"model": "A30", "count": CARDS_PER_NODE - 1}, *last]}))
        draft.replace(self._layout(node_name))

    def has_all_cards(self):
        def is_whole(node):
            cards = json.loads(node["metadata"]["annotations"][REGISTER])
            slots = "16" if node["metadata"]["name"] in self.sliced else "40"
            return (
                node["status"]["allocatable"]["nvidia.com/gpu"] == slots
                and [card["health"] for card in cards] == [True] * CARDS_PER_NODE
                and len({card["devmem"] for card in cards}) == 1
            )

        return sum(map(is_whole, self.api.get("/api/v1/nodes")["items"])) == len(self.nodes)

    def stop_gently(self, name):
        self.processes.stop(name, signal.SIGTERM)

    def start_missing(self):
        """As a kubelet would. kube-scheduler also exits by itself when it cannot renew its Lease."""
        if self._is_missing("kube-apiserver"):
            self._start_api_server()
        if self._is_missing("scheduler"):
            self.release.start_scheduler(f"--kubeconfig={self._kubeconfigs['scheduler']}")
        if self._is_missing("our-kube-scheduler"):
            self.release.start_kube_scheduler()
        for name, nodes in self.plugins.items():
            if self._is_missing(name):
                layouts = {node: f"{self._layout(node)}{'@mig' * (node in self.sliced)}" for node in nodes}
                self.release.start_plugins(layouts, name=name, kubeconfig=self._kubeconfigs[name])
        for name in self.kubelets:
            assert not self._is_missing(name)

    def _is_missing(self, name):
        if name in self.processes and self.processes[name].poll() is not None:
            assert name == "our-kube-scheduler", f"{name} crashed:\n{self.processes.log(name)[-3000:]}"
            self.processes.stop(name)
        return name not in self.processes

    def _start_api_server(self):
        """If that takes long, kube-scheduler loses its Lease and exits, which would end the wait with an error."""
        try:
            self.plane.start_api_server()
        except LabError as error:
            if not str(error).startswith("our-kube-scheduler exited"):
                raise
            self.processes.stop("our-kube-scheduler")
            self.processes.wait_for("the API server", lambda: self.api.get("/readyz"))

    def _spare_the_api_server_events(self):
        """kube-scheduler's are a seventh of all writes, and nothing reads them. Slicewise still writes its own."""
        path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/system:kube-scheduler"
        rules = [rule for rule in self.api.get(path)["rules"] if rule["resources"] != ["events"]]
        stays_so = {"annotations": {"rbac.authorization.kubernetes.io/autoupdate": "false"}}
        self.api.patch(path, {"metadata": stays_so, "rules": rules})

    def _layout(self, node_name):
        return self.plane.folder / f"{node_name}.json"
