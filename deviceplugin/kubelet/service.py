"""The five calls of the kubelet's DevicePlugin service, for one resource of one driver."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress

import grpc

from deviceplugin import kubelet_pb2 as pb
from deviceplugin.kubelet.alignment import misalignment, preferred_tokens
from deviceplugin.kubelet.allocator import Allocator
from deviceplugin.kubelet.progress import AllocationError, Call
from deviceplugin.node import rpc
from deviceplugin.node.instances.lifecycle import LifeCycle
from deviceplugin.node.settings import AgentSettings
from kube.events import EventWriter
from protocol import keys
from protocol.devices import Device
from protocol.errors import InputError, quoted
from protocol.policy import Affinity, read_affinity
from vendors.common.driver import Driver, DriverError, Handover, Tenant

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
        settings: AgentSettings,
        events: EventWriter,
    ) -> None:
        has_preference = settings.numa_topology or settings.preferred_allocation or driver.chooses_tokens
        self.options = pb.DevicePluginOptions(
            pre_start_required=bool(driver.partitioner and driver.partitioner.is_wanted),
            get_preferred_allocation_available=has_preference,
        )
        self._settings = settings
        self._events = events
        self._life_cycle = life_cycle
        self.resource = resource
        self.devices = devices
        self._driver = driver
        self._allocator = allocator
        self._streams: set[asyncio.Queue[Sequence[Device] | None]] = set()
        self.streams_so_far = 0

    @property
    def open_streams(self) -> int:
        return len(self._streams)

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
        self.streams_so_far += 1
        try:
            while (devices := await stream.get()) is not None:
                listed = [self._listed(token, device) for token, device in self._owners(devices).items()]
                yield pb.ListAndWatchResponse(devices=listed)
        finally:
            self._streams.discard(stream)

    async def _get_preferred(
        self, request: pb.PreferredAllocationRequest, context: rpc.Context
    ) -> pb.PreferredAllocationResponse:
        """It fails the pod only where the driver chooses, and finds no set that its policy allows."""
        containers = request.container_requests
        owners = self._owners(self.devices)
        placeholders = [[""] * min(container.allocation_size, len(owners)) for container in containers]
        call = self._call(placeholders)
        holders = await self._allocator.foresee(call) if self.options.get_preferred_allocation_available else []
        if not holders and self._driver.chooses_tokens:
            return await self._let_driver_choose(request, context)

        assigned = [[call.devices[grant.device_id] for grant in holder.grants] for holder in holders]
        if not assigned:
            assigned = [[] for _ in containers]
        return _preference(
            preferred_tokens(devices, asked.available_ids, asked.must_include_ids, asked.allocation_size, owners)
            for asked, devices in zip(containers, assigned, strict=False)
        )

    async def _let_driver_choose(
        self, request: pb.PreferredAllocationRequest, context: rpc.Context
    ) -> pb.PreferredAllocationResponse:
        choose = self._driver.choose_tokens
        try:
            choices = [
                await asyncio.to_thread(choose, asked.available_ids, asked.must_include_ids, asked.allocation_size)
                for asked in request.container_requests
            ]
        except DriverError as error:
            log.warning("refused GetPreferredAllocation: %s", error)
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        return _preference(choices)

    async def _allocate(self, request: pb.AllocateRequest, context: rpc.Context) -> pb.AllocateResponse:
        call = self._call([list(container.ids) for container in request.container_requests])
        if problem := self._problem_with_tokens(call):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, problem)

        async def hand_over(tenant: Tenant, tokens: Sequence[str]) -> Handover:
            if self._settings.numa_topology:
                self._check_alignment(tenant, [call.devices[grant.device_id] for grant in tenant.grants], tokens)
            if self._life_cycle:
                tenant = await self._life_cycle.provide(tenant, tokens)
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

    def _call(self, tokens: Sequence[Sequence[str]]) -> Call:
        return Call(self._driver, self.resource, tokens, {device.id: device for device in self.devices})

    def _problem_with_tokens(self, call: Call) -> str:
        if not call.tokens or not all(call.tokens):
            return "the request names no device ids"
        if self._driver.has_real_tokens:
            owners = self._owners(self.devices)
            unknown = [token for tokens in call.tokens for token in tokens if token not in owners]
            if unknown:
                return f"unknown device id {quoted(min(unknown))}"
        return ""

    def _owners(self, devices: Sequence[Device]) -> dict[str, Device]:
        """The device of each token."""
        return {token: device for device in devices for token in self._driver.tokens(self.resource, device)}

    def _listed(self, token: str, device: Device) -> pb.Device:
        topology = pb.TopologyInfo(nodes=[pb.NumaNode(id=device.numa)]) if self._settings.numa_topology else None
        return pb.Device(id=token, health=rpc.HEALTHY if device.healthy else rpc.UNHEALTHY, topology=topology)

    def _check_alignment(self, tenant: Tenant, chosen: Sequence[Device], tokens: Sequence[str]) -> None:
        """Raises DriverError."""
        problem = misalignment(chosen, tokens, self._owners(self.devices))
        if not problem:
            return
        alignment = self._settings.numa_alignment
        with suppress(InputError):
            alignment = read_affinity(tenant.pod.metadata.annotations, keys.NUMA_ALIGNMENT, alignment)
        if alignment is Affinity.REQUIRED:
            raise DriverError(f"NUMA alignment is required, but {problem}; create the pod again, or only prefer it")
        if alignment is Affinity.PREFERRED:
            self._events.emit(
                tenant.pod.metadata, "NumaMisaligned", f"container {tenant.container}: {problem}", warning=True
            )


def _preference(choices: Iterable[Sequence[str]]) -> pb.PreferredAllocationResponse:
    return pb.PreferredAllocationResponse(container_responses=[pb.DeviceIds(ids=ids) for ids in choices])


def _reply(handover: Handover) -> pb.ContainerAllocateResponse:
    return pb.ContainerAllocateResponse(
        envs=handover.env,
        mounts=[pb.Mount(**mount._asdict()) for mount in handover.mounts],
        devices=[pb.DeviceSpec(**node._asdict(), permissions="rw") for node in handover.device_nodes],
        annotations=handover.annotations,
        cdi_devices=[pb.CdiDevice(name=name) for name in handover.cdi_devices],
    )
