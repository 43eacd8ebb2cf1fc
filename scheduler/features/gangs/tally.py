"""The gangs' metrics."""

from collections import Counter as Counts
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from placement.state.gangs import GangBook


class Tally(Collector):
    def __init__(self, book: GangBook, registry: CollectorRegistry) -> None:
        self._book = book
        starts = Counter("slicewise_gang_starts", "Tries to start a gang, by their end", ["result"], registry=registry)
        self.started, self.aborted, self.undone = (starts.labels(end) for end in ("started", "aborted", "undone"))
        registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauge = GaugeMetricFamily("slicewise_gangs", "Gangs that have pods, by state", labels=["namespace", "state"])
        gangs = (gang for gang in self._book.all.values() if gang.unbound or gang.bound)
        for labels, count in Counts((gang.key.namespace, gang.state.value) for gang in gangs).items():
            gauge.add_metric(labels, count)
        yield gauge
