"""The ledger as Prometheus gauges, under HAMi's current names and, on request, its older ones."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily
from starlette.types import Receive, Scope, Send

from kube.gauges import BuildInfo, Gauge, Row
from placement.ledger.ledger import Ledger
from placement.state.node import NodeState
from placement.state.quota import Quota, QuotaBook
from placement.steps import Steps
from protocol.devices import Device
from protocol.family import Families
from scheduler.line.features import PodSeries
from scheduler.line.pacing import paced
from scheduler.service.exposition import Exposition
from scheduler.service.health_gauges import health_rendering
from scheduler.service.service import SchedulerService

_MIB = 2**20

_CARD = ("node", "device_uuid", "device_index", "device_type")
_POD = ("namespace", "node", "pod", "container_index", "device_uuid")
_SLICE = ("mig_uuid", "profile", "gpu_instance_id", "compute_instance_id", "placement_start", "placement_size")
_OLD_CARD = ("nodeid", "deviceuuid", "deviceidx", "devicetype")
_OLD_POD = ("podnamespace", "nodename", "podname", "containeridx", "deviceuuid")

# fmt: off
_GAUGES = (
    Gauge("hami_gpu_memory_limit_bytes", "Memory that the card offers", "cards", "bytes",
          _CARD, "GPUDeviceMemoryLimit", _OLD_CARD),
    Gauge("hami_gpu_core_limit_ratio", "Cores that the card offers", "cards", "device_cores",
          _CARD, "GPUDeviceCoreLimit", _OLD_CARD),
    Gauge("hami_gpu_memory_allocated_bytes", "Memory booked on the card", "cards", "booked_bytes",
          (*_CARD, "device_cores"), "GPUDeviceMemoryAllocated", (*_OLD_CARD, "devicecores")),
    Gauge("hami_gpu_core_allocated_ratio", "Cores booked on the card", "cards", "booked_cores",
          _CARD, "GPUDeviceCoreAllocated", _OLD_CARD),
    Gauge("hami_gpu_shared_count", "Slots booked on the card", "cards", "booked_slots",
          _CARD, "GPUDeviceSharedNum", _OLD_CARD),
    Gauge("hami_node_gpu_overview", "Memory booked on the card", "cards", "booked_bytes",
          (*_CARD, "device_cores", "device_memory_limit"),
          "nodeGPUOverview", (*_OLD_CARD, "devicecores", "devicememorylimit")),
    Gauge("hami_node_gpu_memory_allocated_ratio", "Booked part of the card's memory", "cards", "booked_part",
          _CARD, "nodeGPUMemoryPercentage", _OLD_CARD[:3]),
    Gauge("slicewise_gpu_foreign_memory_bytes", "Memory held by processes of no pod", "cards", "foreign_bytes", _CARD),
    Gauge("slicewise_gpu_withheld_memory_bytes", "Memory that the card has but does not offer", "cards",
          "withheld_bytes", _CARD),
    Gauge("slicewise_device_booked", "1 if a pod holds the device, such as a NIC", "others", "booked_slots", _CARD),
    Gauge("hami_vgpu_memory_allocated_bytes", "Memory that the pod holds of the card", "shares", "bytes",
          _POD, "vGPUMemoryAllocated", _OLD_POD),
    Gauge("hami_vgpu_core_allocated_ratio", "Cores that the pod holds of the card", "shares", "cores",
          _POD, "vGPUCoreAllocated", _OLD_POD),
    Gauge("", "Memory that the pod holds of the card", "shares", "bytes",
          (*_POD, "cores"), "vGPUPodsDeviceAllocated", (*_OLD_POD, "deviceusedcore")),
    Gauge("", "The pod's part of the card's memory", "shares", "part", _POD, "vGPUMemoryPercentage", _OLD_POD),
    Gauge("", "Cores that the pod holds of the card", "shares", "cores", _POD, "vGPUCorePercentage", _OLD_POD),
    Gauge("hami_node_gpu_mig_instance_info", "A slice that is reserved or exists", "slices", "one",
          (*_CARD[:3], *_SLICE)),
    Gauge("", "A slice that is reserved or exists", "slices", "one",
          (*_CARD[:3], "migname"), "nodeGPUMigInstance", (*_OLD_CARD[:3], "migname")),
    Gauge("slicewise_slice_state", "A slice, its state and its pod", "slices", "one",
          (*_CARD[:2], "profile", "placement_start", "state", "namespace", "pod")),
    Gauge("hami_resource_quota_used", "MiB or cores used of the namespace's tightest quota", "quotas", "used",
          ("namespace", "quota_name", "limit"), "QuotaUsed", ("quotanamespace", "quotaName", "limit")),
    Gauge("hami_resource_quota_limit", "MiB or cores of the namespace's tightest quota", "quotas", "limit",
          ("namespace", "quota_name")),
)
# fmt: on


class _Status:
    """What every replica exports."""

    def __init__(self, service: SchedulerService) -> None:
        self._service = service

    def collect(self) -> Iterator[GaugeMetricFamily]:
        is_leader = not self._service.why_not_placing()
        age_s = self._service.ledger_age_s
        yield GaugeMetricFamily("slicewise_leader", "1 if this replica places pods", is_leader)
        yield GaugeMetricFamily("slicewise_ledger_age_seconds", "How long a watch has been broken", age_s)


class _Stream(StreamingResponse):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Starlette's own starts a task group, whose first import would stop the event loop for 30 ms."""
        await self.stream_response(send)


def metrics_routes(service: SchedulerService, *, legacy: bool, per_pod: bool = True) -> APIRouter:
    router, one_at_a_time = APIRouter(), asyncio.Lock()
    service.journal.registry.register(BuildInfo())
    service.journal.registry.register(_Status(service))

    @router.get("/metrics")
    async def metrics(request: Request) -> Response:
        own = generate_latest(service.journal.registry)
        if service.why_not_placing():  # Sums over replicas would count a follower's ledger twice.
            return Response(own, media_type=CONTENT_TYPE_PLAIN_0_0_4)
        # A GET has no body, so the second message is the disconnect.
        await request.receive()
        hung_up = asyncio.ensure_future(request.receive())
        try:
            async with one_at_a_time:
                more = service.pod_series if per_pod else ()
                steps = rendering(
                    service.ledger,
                    legacy=legacy,
                    per_pod=per_pod,
                    is_dropped=hung_up.done,
                    more=more,
                    families=service.families,
                )
                pieces = await paced(steps)
                if hung_up.done():
                    return Response()
                health = await paced(health_rendering(service.ledger, service.waiters(), now_s=time.time()))
        finally:
            hung_up.cancel()
        return _Stream(_one_by_one(chain([own], health, pieces)), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


async def _one_by_one(pieces: Iterable[bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        yield piece
        await asyncio.sleep(0)


def rendering(
    ledger: Ledger,
    *,
    legacy: bool,
    per_pod: bool,
    is_dropped: Callable[[], bool],
    more: Sequence[PodSeries] = (),
    families: Families | None = None,
) -> Steps[Iterable[bytes]]:
    """A node at a time, so that neither the rows of all nodes nor a long turn of the event loop are needed."""
    text = Exposition(_GAUGES, legacy=legacy)
    own = Exposition([gauge for series in more for gauge in series.gauges], legacy=False, with_zone=False)
    for node in list(ledger.nodes.values()):
        if is_dropped():
            return []
        yield from text.add(_tables_of(node, families or {}, per_pod=per_pod))
        for series in more:
            yield from own.add(series.tables_of(node.name))
    quotas_by_namespace: defaultdict[str, list[Quota]] = defaultdict(list)
    for quota in ledger.quotas.quotas():
        quotas_by_namespace[quota.namespace].append(quota)
    for quotas in quotas_by_namespace.values():
        yield from text.add({"quotas": _quota_rows(ledger.quotas, quotas)})
    return chain(text.pieces(), own.pieces())


def _tables_of(node: NodeState, families: Families, *, per_pod: bool) -> dict[str, list[Row]]:
    tables: dict[str, list[Row]] = {"cards": [], "others": [], "slices": list(_slice_rows(node))}
    for device in node.inventory.devices:
        if device.kind.capacity.memory_mib:
            tables["cards"].append(_card_row(node, device, families))
        else:
            tables["others"].append(_other_device_row(node, device))
    if per_pod:
        tables["shares"] = list(_share_rows(node, families))
    return tables


def _device_labels(node: NodeState, device: Device) -> Row:
    return {"node": node.name, "device_uuid": device.id, "device_index": device.index, "device_type": device.kind.model}


def _shown_cores(device: Device | None, cores: int, families: Families) -> int:
    family = families.get(device.kind.family) if device else None
    return family.cores_in_metrics(device.kind, cores) if device and family else cores


def _card_row(node: NodeState, device: Device, families: Families) -> Row:
    capacity = device.kind.capacity
    booked = node.booked(device.id)
    return {
        **_device_labels(node, device),
        "device_cores": _shown_cores(device, capacity.cores, families),
        "device_memory_limit": capacity.memory_mib,
        "bytes": capacity.memory_mib * _MIB,
        "booked_bytes": booked.memory_mib * _MIB,
        "booked_cores": _shown_cores(device, booked.cores, families),
        "booked_slots": booked.slots,
        "booked_part": booked.memory_mib / capacity.memory_mib,
        "foreign_bytes": node.inventory.foreign_mib.get(device.id, 0) * _MIB,
        "withheld_bytes": device.withheld_mib * _MIB if device.withheld_mib else None,
    }


def _other_device_row(node: NodeState, device: Device) -> Row:
    """For one with no memory, such as a NIC."""
    return {**_device_labels(node, device), "booked_slots": node.booked(device.id).slots}


def _share_rows(node: NodeState, families: Families) -> Iterator[Row]:
    # By name, since a pod and its replacement can overlap, and Prometheus rejects a series given twice.
    bookings_by_name = {booking.pod: booking for booking in node.bookings.values()}
    for full_name, booking in bookings_by_name.items():
        namespace, _, pod_name = full_name.partition("/")
        for device_id, load in booking.loads.items():
            device = node.inventory.device(device_id)  # None for a card that has left the node.
            card_mib = device.kind.capacity.memory_mib if device else None
            if card_mib == 0:  # Not a card.
                continue
            yield {
                "namespace": namespace,
                "node": node.name,
                "pod": pod_name,
                "container_index": 0,
                "device_uuid": device_id,
                "bytes": load.memory_mib * _MIB,
                "cores": _shown_cores(device, load.cores, families),
                "part": load.memory_mib / card_mib if card_mib else 0,
            }


def _slice_rows(node: NodeState) -> Iterator[Row]:
    indexes = {device.id: device.index for device in node.inventory.devices}
    for partition, full_name in node.partitions():
        namespace, _, pod_name = full_name.partition("/")
        yield {
            "node": node.name,
            "device_uuid": partition.device_id,
            "device_index": indexes.get(partition.device_id, ""),
            "mig_uuid": partition.uuid,
            "profile": partition.profile,
            "gpu_instance_id": "" if partition.outer_id is None else partition.outer_id,
            "compute_instance_id": "" if partition.inner_id is None else partition.inner_id,
            "placement_start": partition.placement.start,
            "placement_size": partition.placement.size,
            "namespace": namespace,
            "pod": pod_name,
            "state": partition.shown_state,
            "one": 1,
            "migname": f"{partition.profile}-{partition.placement.start}",
        }


class _QuotaStanding(NamedTuple):
    """The tightest sorts first."""

    left: int
    used: int
    limit: int


def _quota_rows(book: QuotaBook, quotas: Iterable[Quota]) -> list[Row]:
    """One for each namespace and resource."""
    standings: defaultdict[tuple[str, str], list[_QuotaStanding]] = defaultdict(list)
    for quota in quotas:
        for resource, limit in quota.limits.items():
            used = book.used(quota, resource)
            standings[quota.namespace, resource].append(_QuotaStanding(limit - used, used, limit))

    rows: list[Row] = []
    for (namespace, resource), of_all_quotas in standings.items():
        tightest = min(of_all_quotas)
        rows.append({"namespace": namespace, "quota_name": resource, "used": tightest.used, "limit": tightest.limit})
    return rows
