"""Tells the kubelet how the published devices are, which it shows in the status of their pods."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence

import grpc

from deviceplugin import dra_pb2 as pb
from deviceplugin.dra import api
from deviceplugin.dra.slices import Published
from deviceplugin.node import rpc
from kube.waiting import wait_for_change

_REPEAT_S = 10.0  # After 30 s of silence, the kubelet calls their health unknown.


class HealthService:
    def __init__(self, node_name: str) -> None:
        self._node_name = node_name
        self._faults: dict[str, str] = {}
        self._streams: set[asyncio.Event] = set()
        self._has_ended = False

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        return [method.streamed_by(self._watch) for method in api.WATCH_HEALTH]

    def set_published(self, published: Sequence[Published]) -> None:
        faults = {each.name: each.device.fault for each in published}
        if faults != self._faults:
            self._faults = faults
            self._tell_streams()

    def end_streams(self) -> None:
        self._has_ended = True
        self._tell_streams()

    def _tell_streams(self) -> None:
        for changed in self._streams:
            changed.set()

    async def _watch(self, request: pb.Nothing, context: rpc.Context) -> AsyncIterator[pb.HealthReport]:
        changed = asyncio.Event()
        self._streams.add(changed)
        try:
            while not self._has_ended:
                yield pb.HealthReport(devices=[self._health(name, fault) for name, fault in self._faults.items()])
                await wait_for_change(changed, at_most_s=_REPEAT_S)
        finally:
            self._streams.discard(changed)

    def _health(self, name: str, fault: str) -> pb.DeviceHealth:
        return pb.DeviceHealth(
            device=pb.DeviceName(pool_name=self._node_name, device_name=name),
            health=pb.UNHEALTHY if fault else pb.HEALTHY,
            last_updated_time=int(time.time()),
            message=fault,
        )
