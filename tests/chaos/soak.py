"""Pods come and go while faults strike. Now and then all is left alone, and must come right."""

import json
import shutil
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lab.controlplane import ControlPlane
from lab.errors import LabError
from lab.tools import kubernetes_tools
from tests.chaos.checker.checker import Checker
from tests.chaos.checker.disturbances import Disturbances
from tests.chaos.checker.pods import name_of
from tests.chaos.faults import WRITE_FAULTS, Faults
from tests.chaos.site import CARD_MIB, MAIN, SIDE, Site, ThriftyProcesses
from tests.chaos.timeline import Timeline
from tests.chaos.workload import FLOOD, Workload
from tests.cluster import eventually
from tests.proxy import FaultyProxy

LONGEST_STALL_S = 120
SETTLE_S = 90
PODS_PER_EDIT = 50
CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"


@contextmanager
def soak_cluster(logs, *, nodes, source=None, **settings):
    """Every process's log and the timeline end up in the folder `logs`."""
    tools = kubernetes_tools()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slicewise-")))
        stack.callback(lambda: [shutil.copy(log, logs) for log in folder.glob("*.log")])
        timeline = Timeline(stack.enter_context((logs / "timeline.log").open("w", buffering=1)))
        plane = ControlPlane(folder, tools, stack.enter_context(ThriftyProcesses(folder)))
        plane.start(with_controllers=False)
        plane.start_controllers("resourceclaim-controller")
        site = Site(plane, stack.enter_context(FaultyProxy(plane)), nodes=nodes)
        site.start(source=source)
        soak = Soak(site, timeline, **settings)
        stack.enter_context(soak.checker)
        yield soak


class Soak:
    """The seed fixes the pods and the order of faults. Their timing is the machine's."""

    def __init__(self, site, timeline, *, seed, lengths, urgent_rate):
        self.site, self.timeline = site, timeline
        self.disturbances = Disturbances()
        self.checker = Checker(site.api, self.disturbances, timeline, card_mib=CARD_MIB)
        self._queues_text = ""
        self.workload = Workload(site, self.checker, seed=seed, urgent_rate=urgent_rate)
        self.faults = Faults(site, self.workload, self.disturbances, timeline, seed=seed, lengths=lengths)

    def define_queues(self):
        """The side namespace makes a tenth of the pods, and often meets its limit."""
        cards = self.site.cards
        settings = {MAIN: {"guarantee": 0.5 * cards}, SIDE: {"guarantee": 0.075 * cards, "limit": 0.12 * cards}}
        queues = {name: {**own, "namespaces": [name]} for name, own in settings.items()}
        self._queues_text = json.dumps({"queues": queues, "minRuntime": "0s", "reserveAfter": "5s", "halfLife": "1m"})
        self.checker.queues.define(settings)  # First, since a reclaim can follow the file within milliseconds.
        self.site.api.post(CONFIG_MAPS, {"metadata": {"name": "queues"}, "data": {"queues.yaml": self._queues_text}})
        eventually(lambda: self.site.api.get(f"{CONFIG_MAPS}/queues-state")["data"]["queues.yaml"])

    def claim_a_guarantee(self):
        """After a calm. The main namespace has taken all, and the side one must get a whole card out of it."""
        self.workload.end_all(SIDE)
        for _ in range(self.site.cards // 4):
            self.create(self.workload.whole_card_pod("filler", MAIN))
        wrong = self.settle(within_s=SETTLE_S)
        owner = self.workload.whole_card_pod("owner", SIDE)
        self.create(owner)
        eventually(lambda: self._runs(name_of(owner)), within_s=SETTLE_S)
        return wrong | self.checker.violations

    def _runs(self, name):
        return any(name_of(each) == name and each["status"]["phase"] == "Running" for each in self.checker.pods())

    def remove_queues(self):
        if self._queues_text:
            self.site.api.delete(f"{CONFIG_MAPS}/queues")
            self.checker.queues.define({})
            self._queues_text = ""

    def _spoil_or_mend_queues(self, number):
        """A scheduler that starts meanwhile must find the last valid ones."""
        if self._queues_text and number % PODS_PER_EDIT == 0:
            text = self._queues_text if number % (2 * PODS_PER_EDIT) else "queues: ["
            with suppress(LabError):
                self.site.api.patch(f"{CONFIG_MAPS}/queues", {"data": {"queues.yaml": text}})

    def churn(self, pods, kinds=(), *, tide=FLOOD):
        """A fault of each kind strikes, at even steps."""
        self.faults.spoil_some_writes()
        order = self.faults.shuffled(kinds)
        due = {(step + 1) * pods // (len(order) + 1): kind for step, kind in enumerate(order)}
        for number in range(pods):
            if number in due:
                self.faults.strike(due[number])
            self._spoil_or_mend_queues(number)
            self._make_way(tide)
            self.create(self.workload.next_pod())
            self.workload.maybe_resize_one()
            if number % PODS_PER_EDIT == 0:
                self.workload.delete_unused_claims()

    def calm(self):
        """Leave the cluster alone, with more pods than fit. Return all that is wrong."""
        while not self.workload.has_reached(FLOOD):
            self.create(self.workload.next_pod())
        while self.faults.is_lurking():
            self.tend(pause_s=0.1)
        self.faults.mend_all()
        self.timeline.note("CALM")
        eventually(self.site.has_all_cards, within_s=SETTLE_S)
        return self.settle(within_s=SETTLE_S) | self.checker.violations

    def settle(self, *, within_s):
        """Return what is still wrong when the time is up. Nothing may be wrong for two seconds on end."""
        deadline, right_since = time.monotonic() + within_s, time.monotonic()
        while True:
            if wrong := self.checker.unsettled():
                right_since = time.monotonic()
            if time.monotonic() - right_since > 2 or (wrong and time.monotonic() > deadline):
                self.timeline.note(f"UNSETTLED: {sorted(wrong)}" if wrong else "SETTLED")
                return wrong
            self.tend(pause_s=0.3)

    def leaks(self, *, within_s=SETTLE_S):
        """With every pod gone, each card must take a pod that wants all of it."""
        self.clear()
        for raw in self.workload.whole_card_pods():
            self.create(raw)
        self.settle(within_s=within_s)
        return self.cards_not_had()

    def cards_not_had(self):
        missing = self.site.cards - sum(each["status"]["phase"] == "Running" for each in self.checker.pods())
        return {f"{missing} cards cannot be had although nobody holds them"} if missing else set()

    def clear(self):
        self.workload.end_all()
        eventually(lambda: not self.checker.pods() and not self.checker.claims.allocated(), within_s=SETTLE_S)

    def summary(self):
        checker = self.checker
        waited_s, whose = checker.waits.longest
        causes = (message.partition("due to ")[2] for message in checker.assignments.failures.values())
        return (
            f"{len(checker.assignments.ran)} of {self.workload.created} pods ran on {len(self.site.nodes)} nodes, "
            f"and {len(checker.assignments.resized)} were resized\n"
            f"{len(checker.evictions.evicted)} were evicted, for pods then {dict(checker.evictions.outcomes())}\n"
            f"{len(checker.claims.served)} of them had a DRA claim\n"
            f"gangs: {dict(checker.gangs.counts)}; queues: {dict(checker.queues.counts)}\n"
            f"the longest wait beside room, with no fault to excuse it: {waited_s} s, of {whose}\n"
            f"faults: {dict(sorted(self.faults.counts.items()))}\n"
            f"failed at the kubelet: {dict(Counter(cause[:60] for cause in causes))}"
        )

    def assert_that_it_did_its_work(self):
        """A soak in which little happened would prove nothing."""
        checker, pods = self.checker, self.workload.created
        assert set(+self.faults.counts) == {*self.faults.kinds, *(f"write: {each}" for each in WRITE_FAULTS)}
        assert len(checker.assignments.ran) > 0.6 * pods
        assert min(len(checker.evictions.evicted), len(checker.assignments.resized)) > pods / 150
        assert len(checker.claims.served & checker.assignments.ran) > pods / 20
        assert checker.gangs.counts["started whole"] > pods / 100
        assert min(checker.queues.counts["reclaimed"], checker.queues.counts["writes with a reservation"]) > 0
        assert len(checker.assignments.places_by_uuid) > 4 * len(self.site.sliced)
        assert "Traceback" not in self.site.processes.log("scheduler")
        assert [message for message in checker.assignments.failures.values() if "Unexpected <class" in message] == []

    def _make_way(self, tide):
        """Arrivals wait for departures."""
        deadline, pause_s = time.monotonic() + LONGEST_STALL_S, 0
        while self.workload.is_crowded(tide):
            assert time.monotonic() < deadline, f"no pod could come for {LONGEST_STALL_S} s"
            self.tend(pause_s=pause_s)
            self.workload.end_one()
            pause_s = 0.03

    def create(self, raw):
        deadline = time.monotonic() + LONGEST_STALL_S
        self.tend(pause_s=0)
        while True:
            try:
                return self.workload.try_to_create(raw)
            except LabError:
                if time.monotonic() > deadline:
                    raise
            self.tend(pause_s=0.1)

    def tend(self, *, pause_s):
        time.sleep(pause_s)
        self.faults.mend_those_due()
        self.site.start_missing()
        self.workload.gangs.replace_lost_members()
