"""From a trace to the pods of one run: shuffled, and made to ask for a given part of the cluster."""

import random
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from protocol.errors import InputError
from slicewise.simulator.traces import TracePod

MAX_PODS = 2_000_000

_TURNOVER = 3  # With departures, so many times the peak's demand arrives in all.


class _Stay(NamedTuple):
    pod: TracePod
    start_part: float
    """How far into the run the pod arrives, from 0 to 1."""
    life_s: float | None

    def in_run_of(self, span_s: float) -> TracePod:
        arrives = self.start_part * span_s
        leaves = None if self.life_s is None else arrives + self.life_s
        return self.pod._replace(arrives=arrives, leaves=leaves)


def scaled(
    pods: Sequence[TracePod], wanted_milli: float, rng: random.Random, pool: Sequence[TracePod] = ()
) -> list[TracePod]:
    """Drops pods from the end, or appends random copies from `pool`, or else of the pods. Raises InputError."""
    totals = list(accumulate(pod.asked_milli for pod in pods))
    asked = totals[-1] if totals else 0
    if asked >= wanted_milli:
        return [pod for pod, total in zip(pods, totals, strict=True) if total - pod.asked_milli < wanted_milli]
    pool = pool or pods
    mean = sum(pod.asked_milli for pod in pool) / (len(pool) or 1)
    if not mean or (wanted_milli - asked) / mean > MAX_PODS:
        raise InputError(f"--demand needs pods that ask for GPUs, and at most {MAX_PODS} of them")
    grown = list(pods)
    while asked < wanted_milli:
        pod = rng.choice(pool)
        grown.append(pod._replace(name=f"{pod.name}-copy-{len(grown)}"))
        asked += pod.asked_milli
    return grown


def crowded(pods: Sequence[TracePod], peak_milli: float, rng: random.Random) -> list[TracePod]:
    """Each pod lives as long as it did. They arrive at random, so fast that those alive at once ask for the peak."""
    grown = scaled(pods, _TURNOVER * peak_milli, rng)
    stays = [_Stay(pod, rng.random(), _life_s(pod)) for pod in grown]
    too_short_s = 1e-3
    long_enough_s = 1e15
    while long_enough_s > 1.01 * too_short_s:
        span_s = (too_short_s * long_enough_s) ** 0.5
        if _peak([stay.in_run_of(span_s) for stay in stays]) > peak_milli:
            too_short_s = span_s
        else:
            long_enough_s = span_s
    return [stay.in_run_of(too_short_s) for stay in stays]


def _life_s(pod: TracePod) -> float | None:
    return None if pod.leaves is None else max(pod.leaves - (pod.arrives or 0), 0)


def _peak(pods: Sequence[TracePod]) -> int:
    changes = [(pod.arrives or 0, pod.asked_milli) for pod in pods]
    changes += [(pod.leaves, -pod.asked_milli) for pod in pods if pod.leaves is not None]
    return max(accumulate(change for _, change in sorted(changes)), default=0)
