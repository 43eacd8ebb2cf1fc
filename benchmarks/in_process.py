"""Drafts and refusals beside a plain /filter, all in one process: `python -m benchmarks.in_process [NODES]`.

The /filter is decoded, decided and encoded, but has no HTTP around it, so a client would see a smaller ratio.
"""

import json
import sys
import time
from collections import defaultdict
from itertools import count
from statistics import median

import msgspec

from benchmarks import fleet
from kube.events import EventWriter
from placement.ledger.feed import Feed
from placement.ledger.ledger import Change, Ledger
from placement.state.quota import Quota
from protocol.objects import Node, Pod
from protocol.policy import NodePolicy, Policy
from scheduler import wire
from scheduler.extender.extender import Extender
from scheduler.journal import Journal
from scheduler.line.waiting import WaitingLine
from scheduler.settings import SchedulerSettings
from vendors.catalog import all_families

_PLAIN = "A plain `/filter`"
_MEMBERS = 64
_TOO_LARGE_MIB = 99_000
_ROUNDS = 9
_FILTERS_A_ROUND = 100


def _pod(name: str, number: int, *, namespace: str = "default", memory_mib: int = 0) -> Pod:
    pod = msgspec.convert(fleet.pod(name, number, namespace=namespace, memory_mib=memory_mib), Pod)
    pod.metadata.uid = name
    return pod


class _Site:
    def __init__(self, nodes: int, policy: NodePolicy) -> None:
        self._settings = SchedulerSettings(all_families(), policy=Policy(policy))
        self._ledger = Ledger(clock=time.monotonic)
        self._names = [fleet.node_name(number) for number in range(nodes)]
        journal = Journal(EventWriter(None, component=""))  # type: ignore[arg-type]
        self._extender = Extender(self._settings, self._ledger, WaitingLine(), journal)
        self._sizes = count()
        self._ledger.quotas.set_quota(Quota("capped", "q", {"nvidia.com/gpumem": 10**9}))
        feed = Feed(self._settings, self._ledger)
        for number in range(nodes):
            feed.put_node(msgspec.convert(fleet.node(number), Node))
            for raw in fleet.held_pods(number):
                held = msgspec.convert(raw, Pod)
                held.metadata.uid = held.metadata.name
                feed.put_pod(held)

    def filter_s(self, pod: Pod, *, fits: bool = True) -> float:
        text, names = msgspec.json.encode(pod).decode(), json.dumps(self._names, separators=(",", ":"))
        body = f'{{"Pod":{text},"Nodes":null,"NodeNames":{names}}}'.encode()
        started = time.perf_counter()
        usual = wire.decode_usual_filter(body)
        assert usual
        answer = msgspec.json.encode(self._extender.place(*usual))
        seconds = time.perf_counter() - started
        assert bool(json.loads(answer)["NodeNames"]) == fits
        return seconds

    def first_refusal_s(self, number: int, *, namespace: str) -> float:
        """Of a size that has not been seen, just after a pod of that namespace was placed."""
        self.filter_s(_pod(f"placed-{namespace}-{number}", number, namespace=namespace))
        size_mib = _TOO_LARGE_MIB + next(self._sizes)
        return self.filter_s(_pod(f"large-{size_mib}", 0, namespace=namespace, memory_mib=size_mib), fits=False)

    def draft_s(self, name: str, number: int) -> tuple[float, float]:
        """To place the members, and to commit them."""
        members, offered = [_pod(f"{name}-{rank}", number) for rank in range(_MEMBERS)], set(self._names)
        started = time.perf_counter()
        draft = self._ledger.draft()
        for pod in members:
            draft.place(pod, self._settings.fitter_for(pod), offered)
        placed = time.perf_counter()
        change = self._ledger.commit(draft, reason="Benchmark")
        committed = time.perf_counter()
        assert isinstance(change, Change)
        assert len(change.holds) == _MEMBERS
        for uid in change.holds:
            self._ledger.unhold(uid)
        return placed - started, committed - placed


def _measure(site: _Site) -> dict[str, float]:
    """Medians, in seconds. The kinds of call take turns, so that all meet the same noise."""
    times_s: defaultdict[str, list[float]] = defaultdict(list)
    for number in range(_ROUNDS):
        times_s[_PLAIN] += [site.filter_s(_pod(f"p{number}-{call}", call)) for call in range(_FILTERS_A_ROUND)]
        draft_s, commit_s = site.draft_s(f"gang{number}", number)
        times_s[f"A draft of {_MEMBERS} pods"].append(draft_s)
        times_s["Its commit"].append(commit_s)
        times_s["The first refusal of a shape"].append(site.first_refusal_s(number, namespace="default"))
        times_s["The same under a quota"].append(site.first_refusal_s(number, namespace="capped"))
    return {what: median(seconds) for what, seconds in times_s.items()}


def main(nodes: int) -> None:
    policies = NodePolicy.BINPACK, NodePolicy.LEAST_WASTE
    results = [_measure(_Site(nodes, policy)) for policy in policies]
    print(f"\n| In one process, on {nodes} nodes | `binpack` | Times | `least-waste` | Times |\n|---|---|---|---|---|")
    for what in results[0]:
        cells = (f"{1000 * result[what]:.2f} ms | {result[what] / result[_PLAIN]:.0f}" for result in results)
        print(f"| {what} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5000)
