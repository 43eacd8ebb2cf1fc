"""The node's metrics, under the names of HAMi's monitor."""

import socket
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from deviceplugin.node.usage.monitor import Measurements, Monitor
from kube.gauges import BuildInfo, Gauge, Row, Scrape
from protocol.devices import Device
from vendors.common.driver import DeviceUse, ShareUse, Tenant


class _ShareLabels(NamedTuple):
    namespace: str
    pod: str
    container: str
    vdevice_index: int
    device_uuid: str

    @classmethod
    def of(cls, tenant: Tenant, position: int, device_id: str) -> "_ShareLabels":
        pod = tenant.pod.metadata
        return cls(pod.namespace, pod.name, tenant.container, position, device_id)


_CARD = ("node", "device_index", "device_uuid", "device_type")
_SHARE = _ShareLabels._fields
_OLD_CARD = ("nodeid", "deviceidx", "deviceuuid", "devicetype")
_OLD_SHARE = ("podnamespace", "podname", "ctrname", "vdeviceid", "deviceuuid")

# fmt: off
_GAUGES = (
    Gauge("hami_host_gpu_memory_used_bytes", "Memory in use on the card", "cards", "memory_bytes",
          _CARD, "HostGPUMemoryUsage", _OLD_CARD),
    Gauge("hami_host_gpu_utilization_ratio", "Percent of the time that the card was busy", "cards", "busy_percent",
          _CARD, "HostCoreUtilization", _OLD_CARD),
    Gauge("hami_host_gpu_memory_controller_utilization_ratio", "Percent of the time that its memory was busy", "cards",
          "memory_busy_percent", _CARD[1:]),
    Gauge("hami_vgpu_memory_used_bytes", "Memory that counts against the container's limit", "shares", "used_bytes",
          _SHARE, "vGPU_device_memory_usage_in_bytes", _OLD_SHARE),
    Gauge("hami_vgpu_memory_limit_bytes", "The container's limit", "shares", "limit_bytes",
          _SHARE, "vGPU_device_memory_limit_in_bytes", _OLD_SHARE),
    Gauge("hami_container_device_memory_bytes", "All memory that the container holds", "shares", "all_bytes",
          _SHARE, "Device_memory_desc_of_container", (*_OLD_SHARE, "context", "module", "data", "offset")),
    Gauge("hami_vgpu_memory_context_bytes", "Memory of the container's contexts", "shares", "context", _SHARE),
    Gauge("hami_vgpu_memory_module_bytes", "Memory that only the driver counts", "shares", "module", _SHARE),
    Gauge("hami_vgpu_memory_buffer_bytes", "Memory that the container has allocated", "shares", "data", _SHARE),
    Gauge("hami_container_device_utilization_ratio", "Percent of the card's time that the container used", "shares",
          "busy_percent", _SHARE, "Device_utilization_desc_of_container", _OLD_SHARE),
    Gauge("hami_container_last_kernel_elapsed_seconds", "Time since the container's last launch", "shares", "idle_s",
          _SHARE, "Device_last_kernel_of_container", _OLD_SHARE),
    Gauge("hami_mig_device_info", "A container's slice", "slices", "one",
          (*_SHARE, "mig_uuid", "profile", "gpu_instance_id", "compute_instance_id")),
    Gauge("", "A container's slice", "slices", "one",
          (*_SHARE, "gpu_instance_id"), "MigInfo", (*_OLD_SHARE, "instanceid")),
    Gauge("slicewise_container_limited", "1 if the container has the limiter", "shares", "is_limited", _SHARE),
    Gauge("slicewise_container_paused", "1 while it yields to a higher priority", "shares", "is_paused", _SHARE),
    Gauge("slicewise_container_over_limit_total", "Allocations past the limit: refused, unless the node only observes",
          "shares", "refusals", _SHARE),
    Gauge("slicewise_container_held_launches_total", "Launches past the share: delayed, unless the node only observes",
          "shares", "delays", _SHARE),
)
# fmt: on


def render(node: str, measurements: Sequence[Measurements], *, legacy: bool) -> bytes:
    cards = [_card_row(node, device, use) for measured in measurements for device, use in measured.devices]
    uses = [use for measured in measurements for use in measured.shares]
    shares = _once_each(_share_row(use) for use in uses)
    slices = _once_each(row for use in uses for row in _slice_rows(use.tenant))
    registry = CollectorRegistry()
    registry.register(Scrape(_GAUGES, {"cards": cards, "shares": shares, "slices": slices}, legacy))
    return generate_latest(registry)


def _once_each(rows: Iterable[Row]) -> list[Row]:
    """A pod and its replacement can overlap, and Prometheus rejects a series given twice."""
    by_labels = {tuple(row[label] for label in _SHARE): row for row in rows}
    return list(by_labels.values())


def _card_row(node: str, device: Device, use: DeviceUse) -> Row:
    return {
        "node": node,
        "device_index": device.index,
        "device_uuid": device.id,
        "device_type": use.device_type,
        "memory_bytes": use.memory_bytes,
        "busy_percent": use.busy_percent,
        "memory_busy_percent": use.memory_busy_percent,
    }


def _share_row(use: ShareUse) -> Row:
    device_id = use.tenant.grants[use.position].device_id
    return {
        **use._asdict(),
        **_ShareLabels.of(use.tenant, use.position, device_id)._asdict(),
        "all_bytes": use.used_bytes + use.uncounted_bytes,
        "context": use.context_bytes,
        "module": use.uncounted_bytes,
        "data": use.used_bytes - use.context_bytes,
        "offset": 0,
    }


def _slice_rows(tenant: Tenant) -> Iterator[Row]:
    for position, partition in enumerate(tenant.partitions):
        if partition.uuid:
            yield {
                **_ShareLabels.of(tenant, position, partition.device_id)._asdict(),
                "mig_uuid": partition.uuid,
                "profile": partition.profile,
                "one": 1,
                "gpu_instance_id": partition.outer_id,
                "compute_instance_id": partition.inner_id,
            }


@asynccontextmanager
async def serving_metrics(
    listener: socket.socket,
    node: str,
    monitors: Sequence[Monitor],
    *,
    legacy: bool,
    why_unwell: Callable[[], str] = lambda: "",
) -> AsyncIterator[None]:
    """A scrape shows the last round's figures, so it touches neither the driver nor a container's file."""
    registry = CollectorRegistry()
    registry.register(BuildInfo())

    async def metrics(request: web.Request) -> web.Response:
        text = generate_latest(registry) + render(node, [monitor.latest for monitor in monitors], legacy=legacy)
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def healthz(request: web.Request) -> web.Response:
        reason = why_unwell()
        return web.Response(text=reason or "ok", status=503 if reason else 200)

    app = web.Application()
    app.router.add_get("/healthz", healthz)
    app.router.add_get("/metrics", metrics)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
