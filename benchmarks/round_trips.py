"""The time of one call of /filter, and of the webhook."""

import json
import time
from collections.abc import Sequence
from contextlib import ExitStack
from statistics import median, quantiles
from typing import NamedTuple

from benchmarks import fleet
from benchmarks.bench import Bench, in_turns, show, show_heads
from benchmarks.contender import Contender, Entrant, resident_mib

_CALLS = 1000
_CALLS_IN_A_TURN = 100
_LONGEST_TURN_S = 2.0


class _Figures(NamedTuple):
    filter_ms: float
    filter_p99_ms: float
    webhook_ms: float


def compare(bench: Bench, entrants: Sequence[Entrant]) -> None:
    """They all run at once and take short turns, so that they meet the same machine. The first is the yardstick."""
    with ExitStack() as stack:
        contenders = {entrant: stack.enter_context(bench.warmed_up(entrant)) for entrant in entrants}
        runs = [_run(bench, contenders) for _ in range(bench.runs)]
        show_heads("Extender", "`/filter`, median", "Times", "p99", "Webhook", "Ready after", "Peak memory")
        for entrant, contender in contenders.items():
            middle, tail, webhook = (f"{median(each):.2f} ms" for each in zip(*(r[entrant] for r in runs), strict=True))
            ratio = median(run[entrant].filter_ms / run[entrants[0]].filter_ms for run in runs)
            memory = f"{resident_mib(contender.pid):.0f} MiB"
            show(entrant.name, middle, f"{ratio:.2f}", tail, webhook, f"{contender.ready_s:.1f} s", memory)


def _run(bench: Bench, contenders: dict[Entrant, Contender]) -> dict[Entrant, _Figures]:
    filters: dict[Entrant, list[float]] = {entrant: [] for entrant in contenders}
    reviews: dict[Entrant, list[float]] = {entrant: [] for entrant in contenders}
    names = json.dumps(list(map(fleet.node_name, range(bench.nodes))), separators=(",", ":"))
    with bench.namespace() as namespace:
        for turn, entrant in enumerate(in_turns(list(contenders), _CALLS // _CALLS_IN_A_TURN)):
            numbers = range(turn * _CALLS_IN_A_TURN, (turn + 1) * _CALLS_IN_A_TURN)
            deadline = time.monotonic() + _LONGEST_TURN_S
            for number in numbers:
                body = bench.filter_body(entrant, namespace, number, names)
                seconds, answer = contenders[entrant].call("/filter", body)
                if not answer.get("NodeNames"):
                    raise SystemExit(f"{entrant.name} refused a pod that fits: {str(answer)[:300]}")
                filters[entrant].append(1000 * seconds)
                if time.monotonic() > deadline:
                    break
            reviews[entrant] += [1000 * contenders[entrant].call("/webhook", _review(n))[0] for n in numbers]
    return {
        entrant: _Figures(median(times), quantiles(times, n=100, method="inclusive")[-1], median(reviews[entrant]))
        for entrant, times in filters.items()
    }


def _review(number: int) -> bytes:
    pod = fleet.pod(f"p{number}", number, namespace="default", schedulerName="default-scheduler")
    request = {"uid": str(number), "namespace": "default", "operation": "CREATE", "object": pod}
    return json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).encode()
