"""The faults. None blocks the soak: pods come and go while a fault lasts, and faults overlap."""

import random
import signal
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tests.chaos.checker.disturbances import CLUSTER, Disturbance, cards_of
from tests.chaos.checker.pods import is_waiting, name_of
from tests.chaos.site import CARD_MIB, SIDE
from tests.proxy import Trouble

WRITE_FAULTS = ["conflict", "lose answer", "late"]
WRITE_FAULT_RATE = 0.04
BUSY_RATE = 0.7

# How long after a fault's end it still excuses a wait.
LEASE_RECOVERY_S = 15  # Until the Lease of a dead kube-scheduler has expired.
RECOVERY_S = 5  # The scheduler's longest wait between tries of a watch.
SILENCE_RECOVERY_S = 25  # Until the scheduler gives up a silent watch.
REFUSAL_RECOVERY_S = 30  # An agent's wait after a write to its node was refused.

LONGEST_LURK_S = 20


@dataclass(frozen=True)
class Lengths:
    outage_s: float
    """Of a fault that stops all placement."""
    local_s: float
    """Of one that the rest of the cluster must not notice."""


@dataclass
class _Lasting:
    kind: str
    until_s: float
    mend: Callable[[], None]
    disturbance: Disturbance
    recovery_s: float
    troubles: tuple[Trouble, ...]

    def has_bitten(self):
        return not self.troubles or any(trouble.hits for trouble in self.troubles)


class Faults:
    def __init__(self, site, workload, disturbances, timeline, *, seed, lengths):
        self.counts = Counter()
        """A fault of the proxy counts only if it has met a request."""
        self._site, self._proxy, self._workload = site, site.proxy, workload
        self._disturbances, self._timeline, self._lengths = disturbances, timeline, lengths
        self._random, self._dice = (random.Random(f"{seed}/{use}") for use in ("faults", "requests"))
        self._lasting = []
        self._strikes = {
            "kill scheduler": partial(self._kill, process="scheduler", recovery_s=RECOVERY_S),
            "kill kube-scheduler": partial(self._kill, process="our-kube-scheduler", recovery_s=LEASE_RECOVERY_S),
            "kill API server": partial(self._kill, process="kube-apiserver", recovery_s=LEASE_RECOVERY_S),
            "kill plugins": self._kill_plugins,
            "expire watches": self._expire_watches,
            "hang kubelets": self._hang_kubelets,
            "hang plugins": self._hang_plugins,
            "silence scheduler": self._silence_scheduler,
            "silence plugins": self._silence_plugins,
            "429": self._be_busy,
            "refuse writes": self._refuse_writes,
            "shrink cards": self._shrink_cards,
            "lose cards": self._lose_cards,
        }
        self.kinds = list(self._strikes)

    def shuffled(self, kinds):
        return self._random.sample(kinds, len(kinds))

    def strike(self, kind):
        self._strikes[kind](kind)

    def spoil_some_writes(self):
        def choose():
            if self._dice.random() >= WRITE_FAULT_RATE:
                return None
            fault = self._dice.choice(WRITE_FAULTS)
            self.counts[f"write: {fault}"] += 1
            return 409 if fault == "conflict" else fault

        self._proxy.choose_fault = choose

    def mend_those_due(self):
        """One that no request has met yet lurks a while longer, since another may have stopped all traffic."""
        now_s = time.monotonic()
        for fault in list(self._lasting):
            if now_s > fault.until_s + (0 if fault.has_bitten() else LONGEST_LURK_S):
                self._mend(fault)

    def is_lurking(self):
        return not all(fault.has_bitten() for fault in self._lasting)

    def mend_all(self):
        self._proxy.choose_fault = lambda: None
        for fault in list(self._lasting):
            self._mend(fault)

    # Kills

    def _kill(self, kind, *, process, recovery_s):
        disturbance = self._begin(kind, [CLUSTER])
        self._restart(kind, process)
        disturbance.end(recovery_s=recovery_s)

    def _kill_plugins(self, kind):
        """They are back so soon that this excuses nothing."""
        process = self._random.choice(list(self._site.plugins))
        self._begin(f"{kind} {process}", [])
        self._restart(kind, process)

    def _restart(self, kind, process):
        self.counts[kind] += 1
        self._site.processes.stop(process)
        self._site.start_missing()

    # Nodes that stay Ready

    def _hang_kubelets(self, kind):
        self._hang(kind, "frail-kubelets", self._site.kubelets["frail-kubelets"])

    def _hang_plugins(self, kind):
        self._hang(kind, *self._random.choice(list(self._site.plugins.items())))

    def _hang(self, kind, name, nodes):
        process = self._site.processes[name]
        process.send_signal(signal.SIGSTOP)
        self._last(kind, nodes, self._lengths.local_s, mend=partial(process.send_signal, signal.SIGCONT))

    # Cards

    def _shrink_cards(self, kind):
        """Not on a node with slices, whose profiles are named after the card's size."""
        shared = [name for name in self._site.nodes if name not in self._site.sliced]
        self._change_cards(kind, self._random.sample(shared, 2), CARD_MIB // self._random.choice([2, 4]))

    def _lose_cards(self, kind):
        nodes = {self._random.choice(self._site.nodes), self._random.choice(self._site.sliced)}
        self._change_cards(kind, sorted(nodes), 0)

    def _change_cards(self, kind, nodes, last_mib):
        def restore():
            for name in nodes:
                self._site.set_cards(name)

        for name in nodes:
            self._site.set_cards(name, last_mib=last_mib)
        self._last(kind, [cards_of(name) for name in nodes], 2 * self._lengths.local_s, mend=restore)

    # The way to the API server

    def _expire_watches(self, kind):
        self._proxy.watches_broken = True
        self._last(kind, [CLUSTER], 2, mend=self._proxy.mend_watches)

    def _silence_scheduler(self, kind):
        """Its connections never speak again, so it has to notice by itself."""
        trouble = Trouble(self._is_from("scheduler"), delivers_writes=self._random.random() < 0.5)
        self._trouble(kind, [CLUSTER], self._lengths.outage_s, trouble, recovery_s=SILENCE_RECOVERY_S)

    def _silence_plugins(self, kind):
        """Theirs are cut in the end, since an agent takes over two minutes to give a watch up."""
        name, nodes = self._random.choice(list(self._site.plugins.items()))
        half_s = self._lengths.local_s / 2
        trouble = Trouble(self._is_from(name), silent_for_s=half_s, delivers_writes=self._random.random() < 0.5)
        self._trouble(kind, nodes, half_s, trouble, recovery_s=half_s + RECOVERY_S)

    def _be_busy(self, kind):
        self._trouble(kind, [CLUSTER], self._lengths.outage_s, Trouble(lambda _: self._dice.random() < BUSY_RATE, 429))

    def _refuse_writes(self, kind):
        """To one node, to one namespace, and to a few pods that wait."""
        node = self._random.choice(self._site.nodes)
        pods = [name_of(pod) for pod in self._workload.staying() if is_waiting(pod)][-3:]
        parts = [node, SIDE, *pods]
        troubles = [Trouble(partial(_is_write_to, part), self._dice.choice([403, 422])) for part in parts]
        self._trouble(kind, parts, self._lengths.local_s, *troubles, recovery_s=REFUSAL_RECOVERY_S)

    def _is_from(self, process):
        return lambda request: request.headers["Authorization"] == f"Bearer {self._site.tokens[process]}"

    def _trouble(self, kind, parts, length_s, *troubles, recovery_s=RECOVERY_S):
        def mend():
            self._proxy.troubles = tuple(each for each in self._proxy.troubles if each not in troubles)

        self._proxy.troubles += troubles
        self._last(kind, parts, length_s, mend=mend, recovery_s=recovery_s, troubles=troubles)

    # Beginnings and ends

    def _begin(self, kind, parts):
        self._timeline.note(f"FAULT: {kind}: {', '.join(parts)}")
        return self._disturbances.begin(parts)

    def _last(self, kind, parts, length_s, *, mend, recovery_s=RECOVERY_S, troubles=()):
        disturbance = self._begin(kind, parts)
        self._lasting.append(_Lasting(kind, time.monotonic() + length_s, mend, disturbance, recovery_s, troubles))

    def _mend(self, fault):
        self._lasting.remove(fault)
        fault.mend()
        fault.disturbance.end(recovery_s=fault.recovery_s)
        self.counts[fault.kind] += fault.has_bitten()
        self._timeline.note(f"MENDED: {fault.kind}")


def _is_write_to(name, request):
    return request.method != "GET" and name in request.path.split("/")
