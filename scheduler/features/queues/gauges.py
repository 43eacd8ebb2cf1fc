"""The queues' metrics. Only the leader has them, but for whether the ConfigMap is valid."""

from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from placement.queues.arbiter import Arbiter
from placement.queues.report import all_figures
from protocol.queues.cards import CARD
from scheduler.features.queues.source import Source
from scheduler.line.features import Parts

_FIGURES = {
    "guarantee": "Cards that the queue can always get",
    "limit": "Cards that it never passes",
    "held": "Cards that it holds",
    "borrowed": "Cards that it holds beyond its guarantee",
    "history": "The decayed mean of what it has borrowed",
}


class QueueGauges(Collector):
    def __init__(self, parts: Parts, arbiter: Arbiter, source: Source, *, is_leading: Callable[[], bool]) -> None:
        self._ledger = parts.ledger
        self._queues = parts.ledger.queues
        self._arbiter = arbiter
        self._source = source
        self._is_leading = is_leading

    def collect(self) -> Iterator[GaugeMetricFamily]:
        is_valid = not self._source.in_force.problem
        yield GaugeMetricFamily("slicewise_queues_valid", "0 while the ConfigMap of queues is invalid", is_valid)
        if self._is_leading() and self._queues.config:
            yield from self._of_queues()
            yield from self._of_waiting_jobs()
            yield from self._of_pools()

    def _of_queues(self) -> Iterator[GaugeMetricFamily]:
        gauges = {
            name: GaugeMetricFamily(f"slicewise_queue_{name}_cards", text, labels=["queue", "pool"])
            for name, text in _FIGURES.items()
        }
        for queue, by_pool in all_figures(self._ledger).items():
            for pool, figures in by_pool.items():
                for name, value in figures._asdict().items() if figures.is_worth_showing else ():
                    if value is not None:
                        gauges[name].add_metric((queue, pool), value)
        yield from gauges.values()

    def _of_waiting_jobs(self) -> Iterator[GaugeMetricFamily]:
        now_s = self._arbiter.wall_clock()
        counts: Counter[str] = Counter()
        oldest_s: dict[str, float] = {}
        for lane in self._arbiter.lineup.lanes:
            counts[lane.team.name] += len(lane.entries)
            oldest_s[lane.team.name] = min(oldest_s.get(lane.team.name, now_s), lane.entries[0].created_s or now_s)
        jobs = GaugeMetricFamily("slicewise_queue_waiting_jobs", "Pods and gangs that wait", labels=["queue"])
        waits = GaugeMetricFamily("slicewise_queue_longest_wait_seconds", "The age of the oldest", labels=["queue"])
        for name, count in counts.items():
            jobs.add_metric([name], count)
            waits.add_metric([name], round(now_s - oldest_s[name]))
        yield from (jobs, waits)

    def _of_pools(self) -> Iterator[GaugeMetricFamily]:
        assert self._queues.config
        cards = GaugeMetricFamily("slicewise_pool_cards", "Cards that are in service", labels=["pool"])
        promised = GaugeMetricFamily("slicewise_pool_guaranteed_cards", "As the file has them", labels=["pool"])
        reserved = GaugeMetricFamily("slicewise_pool_reserved_cards", "Kept for a job that has waited", labels=["pool"])
        kept = {min(each.pools): int(each.site.cells.sum()) for each in self._arbiter.reservations.all.values()}
        for pool in self._queues.config.pool_names:
            cards.add_metric([pool], self._queues.capacity[pool] / CARD)
            promised.add_metric([pool], self._queues.promised[pool] / CARD)
            reserved.add_metric([pool], kept.get(pool, 0))
        yield from (cards, promised, reserved)
