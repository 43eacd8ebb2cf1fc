"""The ledger as Prometheus gauges, under HAMi's names."""

from collections.abc import Callable, Iterator

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily

from protocol.devices import Amount
from scheduler.service import SchedulerService

_LABELS = ("zone", "node", "device_uuid", "device_index", "device_type")
_MIB = 2**20

_Reading = Callable[[Amount, Amount], int]
_GAUGES: tuple[tuple[str, str, _Reading], ...] = (
    ("hami_gpu_memory_limit_bytes", "Memory that the card offers", lambda capacity, _: capacity.memory_mib * _MIB),
    ("hami_gpu_core_limit_ratio", "Cores that the card offers, in percent", lambda capacity, _: capacity.cores),
    ("hami_gpu_core_allocated_ratio", "Cores booked on the card, in percent", lambda _, used: used.cores),
    ("hami_gpu_shared_count", "Slots booked on the card", lambda _, used: used.slots),
)


class _LedgerCollector:
    def __init__(self, service: SchedulerService) -> None:
        self._service = service

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if self._service.why_not_ready():
            return  # Half a ledger would show as a drop in usage.
        gauges = [(GaugeMetricFamily(name, text, labels=_LABELS), read) for name, text, read in _GAUGES]
        memory = GaugeMetricFamily(
            "hami_gpu_memory_allocated_bytes", "Memory booked on the card", labels=(*_LABELS, "device_cores")
        )
        for node in self._service.ledger.nodes.values():
            for device in node.inventory.devices:
                labels = ("vGPU", node.name, device.id, str(device.index), device.kind.model)
                capacity, used = device.kind.capacity, node.used(device.id)
                memory.add_metric((*labels, str(capacity.cores)), used.memory_mib * _MIB)
                for gauge, read in gauges:
                    gauge.add_metric(labels, read(capacity, used))
        yield memory
        yield from (gauge for gauge, _ in gauges)


def metrics_routes(service: SchedulerService) -> APIRouter:
    router = APIRouter()
    registry = CollectorRegistry()
    registry.register(_LedgerCollector(service))

    @router.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router
