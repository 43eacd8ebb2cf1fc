"""What moves win after a third of the pods have left: `python -m benchmarks.emptying FOLDER [--growth]`."""

import random
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.bench import show, show_heads
from placement.fit.fitter import Fitter
from placement.ledger.ledger import Ledger
from placement.moves.emptying import Emptied, Mover, booked_milli, cards_of, plan_emptying
from protocol.objects import Metadata, Pod, Role
from protocol.policy import NodePolicy, Policy
from protocol.quota import Account
from protocol.requests import Claim, Demand
from slicewise.cli.commands.simulate import prepare
from slicewise.cli.entry import build_parser
from slicewise.simulator.setting import ledger_of, request_of
from slicewise.simulator.traces import WHOLE_CARD, TraceNode, TracePod
from vendors.catalog import all_families

_SEEDS = (1, 2, 3)


class _Thinned:
    """Filled under `least-waste` until demand reaches 100%. Then a random third of the pods leave."""

    def __init__(self, trace: Path, seed: int, *, times: int = 1) -> None:
        files = [f"--nodes={next(trace.parent.glob('*node_list*.csv'))}", f"--pods={trace}"]
        nodes, pods = prepare(build_parser().parse_args(["simulate", *files, f"--seed={seed}", "--demand=100"]))
        nodes = [node._replace(name=f"{node.name}-{copy}") for copy in range(times) for node in nodes]
        self.cards = sum(node.cards for node in nodes)
        started = time.perf_counter()
        self.ledger, placed = _filled(nodes, [pod for pod in pods for _ in range(times)])
        self.placing_s = time.perf_counter() - started
        random.Random(seed).shuffle(placed)
        self.movers: dict[str, list[Mover]] = {}
        for number, (node, mover) in enumerate(placed):
            if number % 3:
                self.movers.setdefault(node, []).append(mover)
            else:
                self.ledger.release(mover.pod.metadata.uid)
        self.empty = self.ledger.nodes.keys() - self.movers.keys()

    def plan(self, max_moves: int | None = None) -> list[Emptied]:
        return plan_emptying(self.ledger, self.movers, closed=self.empty, max_moves=max_moves)

    def percent_empty(self, plan: Sequence[Emptied]) -> float:
        before = sum(cards_of(self.ledger.nodes[name]) for name in self.empty)
        return 100 * (before + sum(emptied.cards for emptied in plan)) / self.cards

    def figures(self) -> list[float]:
        started = time.perf_counter()
        plan = self.plan()
        planning_s = time.perf_counter() - started
        ceiling = 100 - 100 * sum(map(booked_milli, self.ledger.nodes.values())) / WHOLE_CARD / self.cards
        per_card = sum(len(emptied.moves) for emptied in plan) / sum(emptied.cards for emptied in plan)
        percents = (self.percent_empty(each) for each in ([], self.plan(100), self.plan(500), plan))
        return [*percents, ceiling, per_card, planning_s, planning_s / self.placing_s]


def _filled(nodes: Sequence[TraceNode], pods: Sequence[TracePod]) -> tuple[Ledger, list[tuple[str, Mover]]]:
    ledger, families, placed = ledger_of(nodes), all_families(), []
    fitters: dict[object, Fitter] = {}
    for number, pod in enumerate(pods):
        if (key := (pod.host, pod.cards, pod.milli, pod.models)) not in fitters:
            claims = (Claim("main", Role.APP, request_of(pod)),) if pod.cards else ()
            fitters[key] = Fitter(Demand(claims, (), pod.host), Policy(NodePolicy.LEAST_WASTE), families, Account())
        mover = Mover(Pod(Metadata(pod.name, uid=str(number))), fitters[key])
        ledger.waste.observe(mover.fitter.shape)
        if plan := ledger.reserve(*mover, None):
            placed.append((plan.node, mover))
    return ledger, placed


def main(folder: str, *flags: str) -> None:
    traces = sorted(Path(folder).glob("*pod_list*.csv"))
    heads = "Before", "100 moves", "500 moves", "All", "Ceiling", "Moves a GPU", "Seconds", "Times the placing"
    show_heads("Trace", *heads)
    if "--growth" in flags:
        trace = next((each for each in traces if "default" in each.name), traces[0])
        for times in (1, 10):
            show(f"{times}x", *(f"{figure:.2f}" for figure in _Thinned(trace, 1, times=times).figures()))
        return
    for trace in traces:
        runs = [_Thinned(trace, seed).figures() for seed in _SEEDS]
        show(trace.stem.rpartition("_")[2], *(f"{sum(each) / len(each):.3f}" for each in zip(*runs, strict=True)))


if __name__ == "__main__":
    main(*sys.argv[1:])
