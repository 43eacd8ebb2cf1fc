"""The CPU that recording usage takes, in one process: `python -m benchmarks.usage [NODES]`."""

import sys
import time
from collections.abc import Callable
from typing import cast

import msgspec

from benchmarks import fleet
from benchmarks.bench import show, show_heads
from placement.ledger.feed import Feed
from placement.ledger.ledger import Ledger
from placement.steps import run_to_end
from protocol.codecs.usage import Head, decode_head, encode_head, stored_rows
from protocol.objects import Node, Pod
from scheduler.features.usage.meter import Meter
from scheduler.features.usage.tenants import Tenants
from scheduler.line.features import Line, Parts
from scheduler.settings import SchedulerSettings
from vendors.catalog import all_families

_NAMESPACES, _CHANGES = 1000, 1000
_CHANGES_A_SECOND = 10


def _seconds_of(work: Callable[[], object]) -> float:
    started = time.thread_time()
    work()
    return time.thread_time() - started


def main(node_count: str = "5000") -> None:
    settings, ledger = SchedulerSettings(all_families()), Ledger(clock=lambda: 0.0)
    feed = Feed(settings, ledger)
    tenants = Tenants(Parts(settings, ledger, None, time.time, cast(Line, None), None))  # type: ignore[arg-type]
    feed.subscribe(tenants)
    some_pods = []
    for number in range(int(node_count)):
        feed.put_node(msgspec.convert(fleet.node(number), Node))
        for place, raw in enumerate(fleet.held_pods(number)):
            raw["metadata"] |= {"uid": f"{number}-{place}", "namespace": f"team-{(number + 50 * place) % _NAMESPACES}"}
            feed.put_pod(pod := msgspec.convert(raw, Pod))
        some_pods.append(pod)

    meter = Meter(ledger, tenants, now_s=0.0)
    starting_s = _seconds_of(lambda: run_to_end(meter.starting()))
    changing_s = 0.0
    for pod in some_pods[:_CHANGES]:
        tenants.pod_gone(pod.metadata.uid, None)
        changing_s += _seconds_of(lambda: run_to_end(meter.updating(1.0)))
    change_s = changing_s / len(some_pods[:_CHANGES])

    def write() -> None:
        [stretch] = run_to_end(meter.taking(settings.usage_interval_s))
        decode_head(encode_head(Head(0, 0, "2026-01-01", stored_rows(stretch.totals), [])))

    write_s = _seconds_of(write)
    part = write_s / settings.usage_interval_s + _CHANGES_A_SECOND * change_s
    show_heads(
        "Pods", "Taking over", "A pod's start or end", "A write", f"Of a core, at {_CHANGES_A_SECOND} changes a second"
    )
    show(
        f"{len(ledger.uids())}",
        f"{starting_s:.1f} s",
        f"{1e6 * change_s:.0f} µs",
        f"{1000 * write_s:.0f} ms",
        f"{part:.2%}",
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
