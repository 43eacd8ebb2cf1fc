"""The recorder's clock, the series for Prometheus, and a line in the log for each pod that ends."""

import asyncio
import logging
from collections.abc import Mapping, Sequence

from msgspec import json

from kube.api import Api
from kube.gauges import Gauge, Row
from protocol.moments import in_utc, next_midnight_s
from scheduler.features.usage.meter import Meter
from scheduler.features.usage.recorder import Recorder
from scheduler.features.usage.tenants import Tenant, Tenants
from scheduler.line.features import Feature, Parts, PodSeries
from scheduler.line.pacing import paced

log = logging.getLogger(__name__)

_LABELS = ("container", "pod", "namespace", "node", "queue", "model")
_GAUGES = (
    Gauge("slicewise_container_gpu_allocation", "Cards that the container is billed", "containers", "billed", _LABELS),
    Gauge("slicewise_container_gpu_used", "Cards' worth of compute that it uses", "containers", "used", _LABELS),
)


def usage(parts: Parts) -> Feature:
    if not parts.settings.usage_interval_s:
        return Feature()
    clerk = Clerk(parts)
    return Feature(listeners=[clerk.tenants], duties=[clerk.run], pod_series=[PodSeries(_GAUGES, clerk.tables_of)])


class Clerk:
    def __init__(self, parts: Parts) -> None:
        self.tenants = Tenants(parts)
        self._parts = parts

    async def run(self, api: Api) -> None:
        settings, wall_clock = self._parts.settings, self._parts.wall_clock
        meter = Meter(self._parts.ledger, self.tenants, now_s=wall_clock())
        recorder = Recorder(api, settings.usage_namespace, meter)
        ended: list[Tenant] = []
        self.tenants.ended = ended
        try:
            await paced(meter.starting())
            due_s = 0.0
            while True:
                now_s = wall_clock()
                await paced(meter.updating(now_s))
                while ended:
                    self._log_end(ended.pop(), now_s)
                    await asyncio.sleep(0)
                if now_s >= due_s:
                    due_s = min(now_s + settings.usage_interval_s, next_midnight_s(now_s))
                    await recorder.record(now_s)
                await asyncio.sleep(min(settings.timings.retry_s, max(due_s - wall_clock(), 0)))
        finally:
            self.tenants.ended = None

    def tables_of(self, node: str) -> Mapping[str, Sequence[Row]]:
        """By name, since a pod and its replacement can overlap."""
        billed: dict[tuple[str, ...], float] = {}
        used: dict[tuple[str, ...], float] = {}
        for tenant, payer, figures in self.tenants.rates_on(node):
            name = tenant.booking.pod.partition("/")[2]
            for container, part in tenant.traits.containers:
                key = container, name, payer.namespace, node, payer.queue, payer.model
                billed[key] = billed.get(key, 0.0) + part * figures.billed
                if figures.measured:
                    used[key] = used.get(key, 0.0) + part * figures.used
        rows = [
            dict(zip((*_LABELS, "billed", "used"), (*key, round(cards, 6), used.get(key)), strict=True))
            for key, cards in billed.items()
        ]
        return {"containers": rows}

    def _log_end(self, tenant: Tenant, now_s: float) -> None:
        node = self._parts.ledger.nodes.get(tenant.booking.node)
        rates = [rate for _, rate in self.tenants.rates_of(tenant, node)] if node else []
        if rates:
            line = {
                "pod": tenant.booking.pod,
                "queue": rates[0].payer.queue,
                "model": rates[0].payer.model,
                "cards": round(sum(rate.figures.booked for rate in rates), 3),
                "start": in_utc(tenant.started_s),
                "end": in_utc(now_s),
            }
            log.info("usage %s", json.encode(line).decode())
