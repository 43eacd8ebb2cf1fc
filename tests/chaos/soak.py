"""Pods come and go while every part is killed in turn, and watches and writes fail."""

import random
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from lab.controlplane import ControlPlane
from lab.errors import LabError
from lab.release import NAME, NAMESPACE, Release
from lab.tools import kubernetes_tools
from tests.builders import container, init, pod, slices
from tests.chaos.checker import Checker
from tests.cluster import Space, eventually
from tests.forks import ForkingProcesses
from tests.proxy import FaultyProxy

CARDS_PER_NODE = 4
PODS_PER_CARD = 2.5  # Enough to keep some waiting.
PLUGIN_PROCESSES = 5
NODES_PER_SLICED = 5
PROFILES = ["1g.6gb", "1g.6gb", "1g.6gb.me", "2g.12gb", "4g.24gb"]
SHARED = {"nvidia.com/vgpu-mode": "hami-core"}
WRITE_FAULTS = [409, "lose answer", "late"]
WRITE_FAULT_RATE = 0.04
RESIZE_RATE = 0.15
URGENT_RATE = 0.3


@contextmanager
def soak_cluster(*, seed, nodes):
    tools = kubernetes_tools()
    with tempfile.TemporaryDirectory(prefix="slicewise-") as folder, ForkingProcesses(Path(folder)) as processes:
        plane = ControlPlane(Path(folder), tools, processes)
        plane.start()
        with FaultyProxy(plane) as proxy:
            soak = Soak(plane, proxy, seed=seed, nodes=nodes)
            with soak.checker:
                yield soak


class Soak:
    """The seed fixes the pods and the order of faults. Their timing is the machine's."""

    def __init__(self, plane, proxy, *, seed, nodes):
        self.plane, self.proxy, self.processes = plane, proxy, plane.processes
        self.seed = seed
        self.faults = Counter()
        self.nodes = [f"node-{number}" for number in range(nodes)]
        self.sliced = self.nodes[-(nodes // NODES_PER_SLICED) :]
        self.release = release = Release(plane, {"scheduler": {"preemption": True, "resizeNamespaces": ["*"]}})
        plane.client.post("/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "urgent"}, "value": 9})
        self.space = Space(plane, plane.client_for(release.scheduler_token))
        self._kubeconfigs = {
            "scheduler": proxy.kubeconfig(release.scheduler_token),
            "plugins": proxy.kubeconfig(plane.token_for(NAMESPACE, f"{NAME}-device-plugin")),
        }
        release.start_nodes(dict.fromkeys(self.nodes, ""))
        self._start_missing()
        release.wait_until_ready()
        for name in self.nodes:
            eventually(
                lambda name=name: (
                    self.space.allocatable(name) == ("16" if name in self.sliced else "40")
                    and [card["health"] for card in self.space.cards(name)] == [True] * CARDS_PER_NODE
                )
            )
        self.checker = Checker(plane)

    def churn(self, total, *, pods_per_fault):
        shapes, choices, flakiness = (random.Random(f"{self.seed}/{use}") for use in ("shapes", "choices", "writes"))

        def choose_write_fault():
            if flakiness.random() < WRITE_FAULT_RATE:
                self.faults[f"write: {(fault := flakiness.choice(WRITE_FAULTS))}"] += 1
                return fault
            return None

        self.proxy.choose_fault = choose_write_fault
        order, faults = random.Random(f"{self.seed}/faults"), []
        for number in range(total):
            self._create(self._random_pod(f"p{number}", shapes))
            self._make_room(choices)
            if choices.random() < RESIZE_RATE:
                self._resize_one(choices)
            if number % pods_per_fault == pods_per_fault - 1:
                faults = faults or order.sample(
                    ["scheduler", "our-kube-scheduler", "plugins", "kube-apiserver", "watches"], 5
                )
                self._strike(faults.pop(), order)
        self.proxy.choose_fault = lambda: None

    def settle(self, *, within_s):
        """Return what is still wrong when the time is up. Nothing may be wrong for two seconds on end."""
        deadline, right_since = time.monotonic() + within_s, time.monotonic()
        while True:
            self._start_missing()
            if wrong := self.checker.unsettled():
                right_since = time.monotonic()
            if time.monotonic() - right_since > 2 or (wrong and time.monotonic() > deadline):
                return wrong
            time.sleep(0.3)

    def leaks(self, *, within_s):
        """With every pod gone, each card must take a pod that wants all of it."""
        self.space.clear()
        cards = CARDS_PER_NODE * len(self.nodes)
        for number in range(cards):
            name = f"{self.space.name}-whole-{time.time_ns()}-{number}"
            is_slice = number < CARDS_PER_NODE * len(self.sliced)
            self._create(
                slices("4g.24gb", name=name) if is_slice else pod(container(gpu=1), name=name, annotations=SHARED)
            )
        self.settle(within_s=within_s)
        running = sum(each["status"]["phase"] == "Running" for each in self.checker.pods())
        return {f"{cards - running} cards cannot be had although nobody holds them"} if running < cards else set()

    def _random_pod(self, name, shapes):
        urgency = {"priorityClassName": "urgent"} if shapes.random() < URGENT_RATE else {}
        if shapes.random() < 1 / NODES_PER_SLICED:
            return slices(*[shapes.choice(PROFILES)] * shapes.choice([1, 1, 1, 2]), name=name, **urgency)

        def asks():
            if shapes.random() < 0.08:
                return {"gpu": 1}
            size = {"mem": shapes.randrange(2000, 16000), "cores": shapes.choice([0, 10, 30, 60])}
            return {"gpu": shapes.choice([1, 1, 1, 1, 2]), **size}

        wish = {"weight": 1, "preference": {"matchExpressions": [{"key": "gpu", "operator": "Exists"}]}}
        soft = {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}}
        options = {
            "inits": [init(**asks())] if shapes.random() < 0.2 else [],
            "annotations": {
                "hami.io/node-scheduler-policy": shapes.choice(["binpack", "spread", "least-waste"]),
                **SHARED,
            },
            **(soft if shapes.random() < 0.15 else {}),
        }
        return pod(container(**asks()), name=name, **options, **urgency)

    def _resize_one(self, choices):
        if running := [
            each["metadata"]["name"] for each in self.checker.pods() if each["status"]["phase"] == "Running"
        ]:
            wish = f"gpumem={choices.randrange(1000, 20000)},gpucores={choices.choice([0, 10, 30, 60])}"
            with suppress(LabError):
                self.space.api.patch(
                    f"{self.space.pods}/{choices.choice(running)}",
                    {"metadata": {"annotations": {"slicewise.io/resize": wish}}},
                )

    def _create(self, raw):
        def attempt():
            self._start_missing()
            refusal = self.space.refusal(lambda: self.space.create(raw))
            return not refusal or "already exists" in refusal

        eventually(attempt, within_s=120)

    def _make_room(self, choices):
        """Arrivals wait for departures, and those are mostly of pods that have run."""
        most = PODS_PER_CARD * CARDS_PER_NODE * len(self.nodes)
        while len(pods := self.checker.pods()) > most:
            self._start_missing()
            staying = [each for each in pods if "deletionTimestamp" not in each["metadata"]]
            served = [each for each in staying if each["status"]["phase"] != "Pending"]
            if len(served) > 0.6 * most:
                name = choices.choice(served if choices.random() < 0.93 else staying)["metadata"]["name"]
                with suppress(LabError):
                    if choices.random() < 0.3 and name in self.checker.ran:
                        self.space.set_phase(name, "Succeeded")
                    self.space.delete(name, grace_s=choices.choice([0, 30]))
            time.sleep(0.03)

    def _strike(self, what, order):
        self.faults[what] += 1
        if what == "watches":
            self.proxy.watches_broken = True
            time.sleep(2)
            self.proxy.mend_watches()
            return
        self.processes.stop(f"plugins-{order.randrange(PLUGIN_PROCESSES)}" if what == "plugins" else what)
        self._start_missing()

    def _start_api_server(self):
        """If that takes long, kube-scheduler loses its Lease and exits, which would end the wait with an error."""
        try:
            self.plane.start_api_server()
        except LabError as error:
            if not str(error).startswith("our-kube-scheduler exited"):
                raise
            self.processes.stop("our-kube-scheduler")
            self.processes.wait_for("the API server", lambda: self.plane.client.get("/readyz"))

    def _start_missing(self):
        """As a kubelet would. kube-scheduler also exits by itself when it cannot renew its Lease."""

        def is_missing(name):
            if name in self.processes and self.processes[name].poll() is not None:
                assert name == "our-kube-scheduler", f"{name} crashed:\n{self.processes.log(name)[-3000:]}"
                self.processes.stop(name)
            return name not in self.processes

        if is_missing("kube-apiserver"):
            self._start_api_server()
        if is_missing("scheduler"):
            self.release.start_scheduler(f"--kubeconfig={self._kubeconfigs['scheduler']}")
        if is_missing("our-kube-scheduler"):
            self.release.start_kube_scheduler()
        for group in range(PLUGIN_PROCESSES):
            if is_missing(name := f"plugins-{group}"):
                layouts = {
                    n: f"{CARDS_PER_NODE}xA30{'@mig' * (n in self.sliced)}" for n in self.nodes[group::PLUGIN_PROCESSES]
                }
                self.release.start_plugins(layouts, name=name, kubeconfig=self._kubeconfigs["plugins"])
