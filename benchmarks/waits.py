"""Waits on a trace of jobs, on nodes of 8 cards: `python -m benchmarks.waits JOBS.csv [NODES [RUN ...]]`."""

import math
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.bench import show, show_heads
from protocol.policy import Policy
from protocol.queues.config import DEFAULT, Queue, QueueConfig
from protocol.requests import Host
from slicewise.simulator.traces import WHOLE_CARD, TraceJob, TraceNode, read_jobs
from slicewise.simulator.waiting import replay_waiting
from slicewise.simulator.waits import waits_of

_CARDS_OF_A_NODE = 8
_RUNS = ("defaults", "deadlines", "no-reservations", "guarantees", "only-guarantees")


def _by_mean_demand(jobs: Sequence[TraceJob], cards: int) -> QueueConfig:
    """All cards are guaranteed, to each queue in proportion to its GPU-hours."""
    demand: Counter[str] = Counter()
    for job in jobs:
        demand[job.queue] += round(job.asked_milli * (job.life_s or 0))
    shares = {name: cards * WHOLE_CARD * amount // demand.total() for name, amount in demand.items()}
    queues = {name: Queue(name, {DEFAULT: share}) for name, share in shares.items()}
    return QueueConfig(queues={**queues, DEFAULT: Queue(DEFAULT)})


def _config_of(run: str, jobs: Sequence[TraceJob], cards: int) -> QueueConfig | None:
    teams = _by_mean_demand(jobs, cards)
    return {
        "no-reservations": QueueConfig(reserve_after_s=math.inf),
        "guarantees": teams,
        "only-guarantees": replace(teams, borrowers_reclaim=False),
    }.get(run)


def main(path: str, node_count: str = "160", *runs: str) -> None:
    jobs = read_jobs(Path(path))
    nodes = [TraceNode(f"n{number}", Host(10**6, 10**7), _CARDS_OF_A_NODE, "GPU") for number in range(int(node_count))]
    show_heads(
        "Run", "Mean wait, h", "Gangs' mean", "Gangs' p99", "Within guarantee: jobs, mean, p99", "Lost", "Seconds"
    )
    for run in runs or _RUNS:
        known = [job._replace(deadline_s=math.ceil(job.life_s or 0)) for job in jobs] if run == "deadlines" else jobs
        outcome = replay_waiting(nodes, known, Policy(), _config_of(run, jobs, _CARDS_OF_A_NODE * len(nodes)))
        fates = outcome.fates
        everyone, gangs = waits_of("", fates), waits_of("", [fate for fate in fates if fate.row.gang_size > 1])
        entitled, lost = "", ""
        if outcome.has_guarantees:
            own = waits_of("", [fate for fate in fates if fate.was_entitled])
            entitled = f"{own.jobs}, {own.mean_h:.2f}, {own.p99_h:.1f}"
            lost_s = sum(fate.lost_card_s for fate in fates)
            part = lost_s / sum(job.asked_milli / WHOLE_CARD * (job.life_s or 0) for job in jobs)
            lost = f"{lost_s / 3600:.0f} GPU-hours ({part:.1%}), in {sum(fate.evictions for fate in fates)} evictions"
        hours = f"{everyone.mean_h:.2f}", f"{gangs.mean_h:.1f}", f"{gangs.p99_h:.1f}"
        show(run, *hours, entitled, lost, f"{outcome.seconds:.0f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
