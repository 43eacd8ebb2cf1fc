"""The five calls of the kubelet's DevicePlugin service, for one resource of one driver."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence

import grpc

from deviceplugin import kubelet_pb2 as pb
from deviceplugin import rpc
from deviceplugin.allocator import AllocationError, Allocator, Call
from deviceplugin.lifecycle import LifeCycle
from protocol.devices import Device
from vendors.driver import Driver, DriverError, Handover, Tenant

log = logging.getLogger(__name__)


class PluginService:
    """A device is listed once per slot, or per part. The ids are only tokens: the scheduler has chosen the device."""

    def __init__(
        self,
        driver: Driver,
        resource: str,
        allocator: Allocator,
        life_cycle: LifeCycle | None,
        devices: Sequence[Device],
    ) -> None:
        self.options = pb.DevicePluginOptions(
            pre_start_required=bool(driver.partitioner and driver.partitioner.is_wanted)
        )
        self._life_cycle = life_cycle
        self.resource = resource
        self.devices = devices
        self._driver = driver
        self._allocator = allocator
        self._streams: set[asyncio.Queue[Sequence[Device] | None]] = set()

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        return [
            rpc.GET_OPTIONS.answered_by(self._get_options),
            rpc.LIST_AND_WATCH.streamed_by(self._list_and_watch),
            rpc.GET_PREFERRED.answered_by(self._get_preferred),
            rpc.ALLOCATE.answered_by(self._allocate),
            rpc.PRE_START.answered_by(self._pre_start),
        ]

    def set_devices(self, devices: Sequence[Device]) -> None:
        self.devices = devices
        for stream in self._streams:
            stream.put_nowait(devices)

    def end_streams(self) -> None:
        for stream in self._streams:
            stream.put_nowait(None)

    async def _get_options(self, request: pb.Empty, context: rpc.Context) -> pb.DevicePluginOptions:
        return self.options

    async def _list_and_watch(self, request: pb.Empty, context: rpc.Context) -> AsyncIterator[pb.ListAndWatchResponse]:
        stream: asyncio.Queue[Sequence[Device] | None] = asyncio.Queue()
        stream.put_nowait(self.devices)
        self._streams.add(stream)
        by_parts = self.resource == self._driver.names.fraction_resource
        try:
            while (devices := await stream.get()) is not None:
                yield pb.ListAndWatchResponse(
                    devices=[
                        pb.Device(id=f"{device.id}-{slot}", health=rpc.HEALTHY if device.healthy else rpc.UNHEALTHY)
                        for device in devices
                        for slot in range(device.kind.parts if by_parts else device.kind.capacity.slots)
                    ]
                )
        finally:
            self._streams.discard(stream)

    async def _get_preferred(
        self, request: pb.PreferredAllocationRequest, context: rpc.Context
    ) -> pb.PreferredAllocationResponse:
        """One token is as good as another."""
        choices = [
            list(dict.fromkeys([*each.must_include_ids, *each.available_ids]))[: max(each.allocation_size, 0)]
            for each in request.container_requests
        ]
        return pb.PreferredAllocationResponse(container_responses=[pb.DeviceIds(ids=ids) for ids in choices])

    async def _allocate(self, request: pb.AllocateRequest, context: rpc.Context) -> pb.AllocateResponse:
        counts = [len(container.ids) for container in request.container_requests]
        if not counts or not all(counts):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the request names no device ids")
        call = Call(self._driver.names, self.resource, counts, {device.id: device for device in self.devices})
        tokens = iter(container.ids for container in request.container_requests)

        async def hand_over(tenant: Tenant) -> Handover:
            if self._life_cycle:
                tenant = await self._life_cycle.provide(tenant, list(next(tokens)))
            return self._driver.hand_over(tenant)

        try:
            handovers = await self._allocator.allocate(call, hand_over)
        except AllocationError as error:
            log.warning("refused Allocate: %s", error)
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        return pb.AllocateResponse(container_responses=map(_reply, handovers))

    async def _pre_start(self, request: pb.DeviceIds, context: rpc.Context) -> pb.Empty:
        try:
            if self._life_cycle:
                await self._life_cycle.restore(list(request.ids))
        except DriverError as error:
            log.warning("refused PreStartContainer: %s", error)
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        return pb.Empty()


def _reply(handover: Handover) -> pb.ContainerAllocateResponse:
    return pb.ContainerAllocateResponse(
        envs=handover.env,
        mounts=[pb.Mount(**mount._asdict()) for mount in handover.mounts],
        devices=[pb.DeviceSpec(**node._asdict(), permissions="rw") for node in handover.device_nodes],
        annotations=handover.annotations,
        cdi_devices=[pb.CdiDevice(name=name) for name in handover.cdi_devices],
    )
