"""From a trace to the pods of one run: shuffled, and made to ask for a given part of the cluster."""

import random
from collections.abc import Sequence
from itertools import accumulate

from protocol.errors import InputError
from slicewise.simulator.traces import TracePod

MAX_PODS = 2_000_000

_TURNOVER = 3  # With departures, so many times the peak's demand arrives in all.


def scaled(
    pods: Sequence[TracePod], wanted_milli: float, rng: random.Random, pool: Sequence[TracePod] = ()
) -> list[TracePod]:
    """Drops pods from the end, or appends random copies from `pool`, or else of the pods. Raises InputError."""
    totals, pool = list(accumulate(pod.asked_milli for pod in pods)), pool or pods
    asked = totals[-1] if totals else 0
    if asked >= wanted_milli:
        return [pod for pod, total in zip(pods, totals, strict=True) if total - pod.asked_milli < wanted_milli]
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
    timed = [
        (rng.random(), None if pod.leaves is None else max(pod.leaves - (pod.arrives or 0), 0), pod) for pod in grown
    ]

    def over(span: float) -> list[TracePod]:
        return [
            pod._replace(arrives=at * span, leaves=None if life is None else at * span + life)
            for at, life, pod in timed
        ]

    short, long = 1e-3, 1e15
    while long > 1.01 * short:
        span = (short * long) ** 0.5
        short, long = (span, long) if _peak(over(span)) > peak_milli else (short, span)
    return over(short)


def _peak(pods: Sequence[TracePod]) -> int:
    changes = [(pod.arrives or 0, pod.asked_milli) for pod in pods]
    changes += [(pod.leaves, -pod.asked_milli) for pod in pods if pod.leaves is not None]
    return max(accumulate(change for _, change in sorted(changes)), default=0)
