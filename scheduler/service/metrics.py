"""The ledger as Prometheus gauges, under HAMi's current names and, on request, its older ones."""

import asyncio
from collections.abc import Iterable

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily

from kube.gauges import BuildInfo, Gauge, Row, Scrape
from placement.ledger.ledger import Ledger
from placement.state.node import NodeState
from protocol.devices import Device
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

    def collect(self) -> Iterable[GaugeMetricFamily]:
        return (
            GaugeMetricFamily("slicewise_leader", "1 if this replica places pods", not self._service.why_not_placing()),
            GaugeMetricFamily(
                "slicewise_ledger_age_seconds", "How long a watch has been broken", self._service.ledger_age_s
            ),
        )


def metrics_routes(service: SchedulerService, *, legacy: bool) -> APIRouter:
    router = APIRouter()
    service.journal.registry.register(BuildInfo())
    service.journal.registry.register(_Status(service))

    @router.get("/metrics")
    async def metrics() -> Response:
        text = generate_latest(service.journal.registry)
        if not service.why_not_placing():  # Sums over replicas would count a follower's ledger twice.
            scrape = CollectorRegistry()
            scrape.register(Scrape(_GAUGES, await _tables(service.ledger), legacy))
            text += await asyncio.to_thread(generate_latest, scrape)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


async def _tables(ledger: Ledger) -> dict[str, list[Row]]:
    cards: list[Row] = []
    shares: list[Row] = []
    slices: list[Row] = []
    others: list[Row] = []
    for node in list(ledger.nodes.values()):
        await asyncio.sleep(0)  # A large cluster's scrape must not hold up scheduling.
        slices += _slices(node)
        memory_mib = {}
        for device in node.inventory.devices:
            capacity, booked = device.kind.capacity, node.booked(device.id)
            memory_mib[device.id] = capacity.memory_mib
            if not capacity.memory_mib:
                others.append({**_labels(node, device), "booked_slots": booked.slots})
                continue
            cards.append(
                {
                    **_labels(node, device),
                    "device_cores": capacity.cores,
                    "device_memory_limit": capacity.memory_mib,
                    "bytes": capacity.memory_mib * _MIB,
                    "booked_bytes": booked.memory_mib * _MIB,
                    "booked_cores": booked.cores,
                    "booked_slots": booked.slots,
                    "booked_part": booked.memory_mib / (capacity.memory_mib or 1),
                    "foreign_bytes": node.inventory.foreign_mib.get(device.id, 0) * _MIB,
                    "withheld_bytes": device.withheld_mib * _MIB or None,
                }
            )
        # By name, since a pod and its replacement can overlap, and Prometheus rejects a series given twice.
        for full_name, booking in {booking.pod: booking for booking in node.bookings.values()}.items():
            namespace, _, pod = full_name.partition("/")
            for device_id, load in booking.loads.items():
                if memory_mib.get(device_id) == 0:
                    continue
                part = load.memory_mib / memory_mib[device_id] if memory_mib.get(device_id) else 0
                labels: Row = dict(zip(_POD, (namespace, node.name, pod, "0", device_id), strict=True))
                shares.append({**labels, "bytes": load.memory_mib * _MIB, "cores": load.cores, "part": part})

    standings = [
        (limit - (used := ledger.quotas.used(quota, resource)), quota.namespace, resource, used, limit)
        for quota in ledger.quotas.quotas()
        for resource, limit in quota.limits.items()
    ]
    tightest: dict[tuple[str, str], Row] = {
        (namespace, resource): {"namespace": namespace, "quota_name": resource, "used": used, "limit": limit}
        for _, namespace, resource, used, limit in sorted(standings, reverse=True)
    }
    return {"cards": cards, "shares": shares, "slices": slices, "others": others, "quotas": list(tightest.values())}


def _labels(node: NodeState, device: Device) -> Row:
    return dict(zip(_CARD, (node.name, device.id, str(device.index), device.kind.model), strict=True))


def _slices(node: NodeState) -> Iterable[Row]:
    indexes = {device.id: device.index for device in node.inventory.devices}
    for each, full_name in node.partitions():
        namespace, _, pod = full_name.partition("/")
        ids = ("" if value is None else value for value in (each.outer_id, each.inner_id))
        yield {
            **dict(zip(_CARD, (node.name, each.device_id, indexes.get(each.device_id, "")), strict=False)),
            **dict(
                zip(_SLICE, (each.uuid, each.profile, *ids, each.placement.start, each.placement.size), strict=True)
            ),
            "namespace": namespace,
            "pod": pod,
            "state": each.shown_state,
            "one": 1,
            "migname": f"{each.profile}-{each.placement.start}",
        }
