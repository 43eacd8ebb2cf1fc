"""A draft of 64 pods beside a plain /filter, both in one process: `python -m benchmarks.draft [NODES]`.

The /filter is decoded, decided and encoded, but has no HTTP around it, so a client would see a smaller ratio.
"""

import json
import sys
import time
from statistics import median

import msgspec

from benchmarks import fleet
from kube.events import EventWriter
from placement.ledger.feed import Feed
from placement.ledger.ledger import Change, Ledger
from protocol.objects import Node, Pod
from protocol.policy import NodePolicy, Policy
from scheduler import wire
from scheduler.extender.extender import Extender
from scheduler.journal import Journal
from scheduler.line.waiting import WaitingLine
from scheduler.settings import SchedulerSettings
from vendors.catalog import all_families

_MEMBERS = 64
_ROUNDS = 9
_FILTERS_A_ROUND = 100


def _pod(name: str, number: int) -> Pod:
    pod = msgspec.convert(fleet.pod(name, number, namespace="default"), Pod)
    pod.metadata.uid = name
    return pod


class _Site:
    def __init__(self, nodes: int, policy: NodePolicy) -> None:
        self._settings = SchedulerSettings(all_families(), policy=Policy(policy))
        self._ledger = Ledger(clock=time.monotonic)
        self._names = [fleet.node_name(number) for number in range(nodes)]
        journal = Journal(EventWriter(None, component=""))  # type: ignore[arg-type]
        self._extender = Extender(self._settings, self._ledger, WaitingLine(), journal)
        feed = Feed(self._settings, self._ledger)
        for number in range(nodes):
            feed.put_node(msgspec.convert(fleet.node(number), Node))
            for raw in fleet.held_pods(number):
                held = msgspec.convert(raw, Pod)
                held.metadata.uid = held.metadata.name
                feed.put_pod(held)

    def filter_s(self, name: str, number: int) -> float:
        pod, names = msgspec.json.encode(_pod(name, number)).decode(), json.dumps(self._names, separators=(",", ":"))
        body = f'{{"Pod":{pod},"Nodes":null,"NodeNames":{names}}}'.encode()
        started = time.perf_counter()
        usual = wire.decode_usual_filter(body)
        assert usual
        answer = msgspec.json.encode(self._extender.place(*usual))
        seconds = time.perf_counter() - started
        assert json.loads(answer)["NodeNames"]
        return seconds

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


def main(nodes: int) -> None:
    print(f"\nIn one process, on {nodes} nodes\n")
    print(f"| Policy | `/filter` | A draft of {_MEMBERS} | Times `/filter` | Its commit |\n|{' --- |' * 5}")
    for policy in (NodePolicy.BINPACK, NodePolicy.LEAST_WASTE):
        site, filters_s, drafts_s = _Site(nodes, policy), [], []
        for number in range(_ROUNDS):
            filters_s += [site.filter_s(f"p{number}-{call}", call) for call in range(_FILTERS_A_ROUND)]
            drafts_s.append(site.draft_s(f"gang{number}", number))
        filter_ms = 1000 * median(filters_s)
        draft_ms, commit_ms = (1000 * median(column) for column in zip(*drafts_s, strict=True))
        ratio = draft_ms / filter_ms
        print(f"| {policy.value} | {filter_ms:.2f} ms | {draft_ms:.1f} ms | {ratio:.0f} | {commit_ms:.1f} ms |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5000)
