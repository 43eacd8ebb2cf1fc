"""Long work beside a plain /filter, all in one process: `python -m benchmarks.in_process [NODES]`.

The /filter is decoded, decided and encoded, but has no HTTP around it, so a client would see a smaller ratio.
Times are the CPU's. Other calls wait for one step, not for the whole.
"""

import json
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from statistics import median
from typing import NamedTuple

import msgspec

from benchmarks import fleet, waiting_pods
from benchmarks.fleet import Json
from kube.events import EventWriter
from placement.ledger.feed import Feed
from placement.ledger.ledger import Change, Ledger
from placement.state.quota import Quota
from placement.steps import Steps
from placement.victims.job import Job, Member
from placement.victims.search import make_room
from protocol.codecs.register import encode_register
from protocol.devices import Device
from protocol.objects import Node, Pod
from protocol.policy import NodePolicy, Policy
from scheduler import wire
from scheduler.extender.extender import Extender
from scheduler.features.preemption.feature import LowerPriority
from scheduler.journal import Journal
from scheduler.line.waiting import WaitingLine
from scheduler.service.metrics import rendering
from scheduler.settings import SchedulerSettings
from slicewise.config.gc_tuning import keep_pauses_short
from vendors.catalog import all_families
from vendors.nvidia.family import Nvidia
from vendors.nvidia.hardware.emulated import MODELS
from vendors.nvidia.mig.emulated import shapes_of
from vendors.nvidia.mig.slicer import named_profiles
from vendors.nvidia.sharing import sliced_kind

_PLAIN = "A plain `/filter`"
_MEMBERS = 64
_PROPOSED_NODES = 100
_ROUNDS = 9
_FILTERS_A_ROUND = 100


class _Cost(NamedTuple):
    whole_s: float
    longest_step_s: float


def _cost_of(steps: Steps[None]) -> _Cost:
    first_s = last_s = time.thread_time()
    longest_s, is_done = 0.0, False
    while not is_done:
        is_done = next(steps, True) is True
        now_s = time.thread_time()
        longest_s, last_s = max(longest_s, now_s - last_s), now_s
    return _Cost(last_s - first_s, longest_s)


class _Site:
    def __init__(self, nodes: int, policy: NodePolicy) -> None:
        self._settings = SchedulerSettings(all_families(), policy=Policy(policy))
        self._ledger = Ledger(clock=lambda: 0.0)
        self._feed = Feed(self._settings, self._ledger, lists_occupants=True)
        self._names = [fleet.node_name(number) for number in range(nodes)]
        journal = Journal(EventWriter(None, component=""))  # type: ignore[arg-type]
        self._extender = Extender(self._settings, self._ledger, WaitingLine(), journal)
        self._uids = count()
        self._ledger.quotas.set_quota(Quota("roomy", "q", {"nvidia.com/gpumem": 10**9}))
        self._ledger.quotas.set_quota(Quota("capped", "q", {"nvidia.com/gpumem": waiting_pods.QUOTA_MIB}))

    def fill_with_shares(self) -> None:
        for number in range(len(self._names)):
            self._feed.put_node(msgspec.convert(fleet.node(number), Node))
            for raw in fleet.held_pods(number):
                held = msgspec.convert(raw, Pod)
                held.metadata.uid = held.metadata.name
                self._feed.put_pod(held)

    def fill_with_slices(self) -> None:
        """Each card has one of 4g, which leaves no place for another."""
        model, mib = MODELS["A100-80GB"]
        kind = sliced_kind(model, mib, tuple(named_profiles(shapes_of(model), mib)))
        for number, name in enumerate(self._names):
            raw = fleet.node(number)
            cards = encode_register(Device(f"GPU-{number}-{index}", kind, index) for index in range(8))
            raw["metadata"]["annotations"] = {Nvidia().names.register: cards}
            self._feed.put_node(msgspec.convert(raw, Node))
            held = self.pod(waiting_pods.pod_of({"gpu": 8, "mig-4g.40gb": 8}))
            assert self._ledger.reserve(held, self._settings.fitter_for(held), [name])

    def pod(self, raw: Json, *, namespace: str = "default") -> Pod:
        pod = msgspec.convert(raw, Pod)
        pod.metadata.name = pod.metadata.uid = f"pod-{next(self._uids)}"
        pod.metadata.namespace = namespace
        return pod

    def filter(self, pod: Pod, *, fits: bool = True) -> _Cost:
        body, answers = self._body_for(pod), []

        def call() -> Steps[None]:
            usual = wire.decode_usual_filter(body)
            assert usual
            answers.append(msgspec.json.encode((yield from self._extender.placing(*usual))))

        cost = _cost_of(call())
        assert bool(msgspec.json.decode(answers[0])["NodeNames"]) == fits
        return cost

    def prioritize(self, pod: Pod) -> _Cost:
        def call(body: bytes) -> Steps[None]:
            msgspec.json.encode((yield from self._extender.prioritizing(wire.decode_args(body, wire.FilterArgs))))

        return _cost_of(call(self._body_for(pod)))

    def preempt(self, pod: Pod) -> _Cost:
        proposals = {
            name: wire.MetaVictims([wire.MetaPod(f"held-0-{number}")])
            for number, name in enumerate(self._names[:_PROPOSED_NODES])
        }

        def call() -> Steps[None]:
            yield from self._extender.preempting(wire.PreemptArgs(pod, node_name_to_meta_victims=proposals))

        return _cost_of(call())

    def find_victims(self, pod: Pod) -> _Cost:
        pod.spec.priority = 1
        job = Job.of_pod(pod, Member(pod, self._settings.fitter_for(pod), set(self._names)))

        def search() -> Steps[None]:
            assert (yield from make_room(self._ledger.draft(), job, LowerPriority(time.time, bearable_wait_s=60)))

        return _cost_of(search())

    def draft_and_commit(self, raw: Json) -> tuple[_Cost, _Cost]:
        members, offered = [self.pod(raw) for _ in range(_MEMBERS)], set(self._names)
        draft = self._ledger.draft()

        def place() -> Steps[None]:
            for pod in members:
                yield from draft.placing(pod, self._settings.fitter_for(pod), offered)
                yield

        placed, started_s = _cost_of(place()), time.thread_time()
        change = self._ledger.commit(draft, reason="Benchmark")
        commit_s = time.thread_time() - started_s
        assert isinstance(change, Change)
        assert len(change.holds) == _MEMBERS
        for uid in change.holds:
            self._ledger.unhold(uid)
        return placed, _Cost(commit_s, commit_s)

    def scrape(self, *, legacy: bool, per_pod: bool) -> str:
        sizes, lines = [], []

        def render() -> Steps[None]:
            for piece in (yield from rendering(self._ledger, legacy=legacy, per_pod=per_pod, is_dropped=lambda: False)):
                sizes.append(len(piece))
                lines.append(piece.count(b"\n"))
                yield

        whole_s, step_s = _cost_of(render())
        return f"{sum(lines):,} lines, {sum(sizes) / 2**20:.0f} MiB, {whole_s:.2f} s, step {1000 * step_s:.1f} ms"

    def _body_for(self, pod: Pod) -> bytes:
        text, names = msgspec.json.encode(pod).decode(), json.dumps(self._names, separators=(",", ":"))
        return f'{{"Pod":{text},"Nodes":null,"NodeNames":{names}}}'.encode()


def _round(site: _Site, sliced: _Site, number: int) -> Iterator[tuple[str, _Cost]]:
    """Each shape that is refused is new, and so is each that has preferences."""
    for call in range(_FILTERS_A_ROUND):
        yield _PLAIN, site.filter(site.pod(fleet.pod("", call, namespace="")))
    drafted, committed = site.draft_and_commit(fleet.pod("", number, namespace=""))
    yield f"A draft of {_MEMBERS} pods", drafted
    yield "Its commit", committed

    for kind in waiting_pods.KINDS:
        if kind.capped:
            yield (
                f"A first refusal: {kind.name}",
                site.filter(site.pod(kind.make(number), namespace="capped"), fits=False),
            )
        elif not kind.urgent:
            yield f"A first refusal: {kind.name}", site.filter(site.pod(kind.make(number)), fits=False)
            site.filter(site.pod(fleet.pod("", number, namespace=""), namespace="roomy"))
            again = site.pod(kind.make(_ROUNDS + number), namespace="roomy")
            yield f"A first refusal: {kind.name}, under a quota", site.filter(again, fits=False)
    a_slice = waiting_pods.pod_of({"gpu": 1, "gpumem": 30_000 + number, "gpucores": 50})
    yield "A first refusal: a MIG slice", sliced.filter(sliced.pod(a_slice), fits=False)

    choosy = fleet.pod("", 0, namespace="", memory_mib=1000 + number, affinity=waiting_pods.PREFERENCE)
    yield "Soft preferences: the first pod of a shape", site.filter(site.pod(choosy))
    yield "Soft preferences: the next", site.filter(site.pod(choosy))
    yield "`/prioritize`", site.prioritize(site.pod(choosy))
    yield f"`/preempt` for {_PROPOSED_NODES} nodes", site.preempt(site.pod(choosy))
    yield "A search for victims", site.find_victims(site.pod(waiting_pods.pod_of({"gpu": 6, "gpumem": 80_000})))


def _measure(nodes: int, policy: NodePolicy) -> dict[str, _Cost]:
    """Medians. The kinds of call take turns, so that all meet the same noise."""
    site, sliced = _Site(nodes, policy), _Site(nodes, policy)
    site.fill_with_shares()
    sliced.fill_with_slices()
    costs: defaultdict[str, list[_Cost]] = defaultdict(list)
    for number in range(_ROUNDS):
        for what, cost in _round(site, sliced, number):
            costs[what].append(cost)
    return {what: _Cost(*map(median, zip(*all_rounds, strict=True))) for what, all_rounds in costs.items()}


def main(nodes: int) -> None:
    keep_pauses_short()
    results = [_measure(nodes, policy) for policy in (NodePolicy.BINPACK, NodePolicy.LEAST_WASTE)]
    columns = "| `binpack` | Times | Longest step | `least-waste` | Times | Longest step |"
    print(f"\n| In one process, on {nodes} nodes {columns}\n{'|---' * 7}|")
    for what in results[0]:
        cells = []
        for result in results:
            whole_s, step_s = result[what]
            cells += [f"{1000 * whole_s:.2f} ms", f"{whole_s / result[_PLAIN].whole_s:.0f}", f"{1000 * step_s:.1f} ms"]
        print(f"| {what} | {' | '.join(cells)} |")

    site = _Site(nodes, NodePolicy.BINPACK)
    site.fill_with_shares()
    print("\n| `/metrics` | With the pods' series | Without |\n|---|---|---|")
    for what, legacy in (("Current names", False), ("With the older names", True)):
        print(f"| {what} | {site.scrape(legacy=legacy, per_pod=True)} | {site.scrape(legacy=legacy, per_pod=False)} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5000)
