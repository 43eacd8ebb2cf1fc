"""What the kubelet says that it has admitted and given out, through its PodResources service."""

import asyncio
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import grpc

from deviceplugin import kubelet_pb2 as pb
from deviceplugin.node import rpc
from deviceplugin.node.timings import Timings
from protocol.codecs.lock import Owner
from protocol.codecs.reports import Associated

GivenTokens = Mapping[tuple[Owner, str, str], Sequence[str]]
"""The kubelet's device ids, by pod, container and resource."""

_RATE_LIMIT_TRIES = 40


class Admitted(NamedTuple):
    pods: set[Owner]
    """With the one that it is admitting."""
    tokens: GivenTokens


class PodResources:
    """Its methods return None if the kubelet will not say."""

    def __init__(self, socket: Path, timings: Timings) -> None:
        self.socket = socket
        self._timings = timings

    async def admitted(self) -> Admitted | None:
        listing = await self._ask(rpc.LIST_POD_RESOURCES)
        if listing is None:
            return None
        pods = set()
        tokens: dict[tuple[Owner, str, str], list[str]] = {}
        for pod in listing.pod_resources:
            owner = Owner(pod.namespace, pod.name)
            pods.add(owner)
            for container in pod.containers:
                for devices in container.devices:
                    key = owner, container.name, devices.resource_name
                    tokens.setdefault(key, []).extend(devices.device_ids)
        return Admitted(pods, tokens)

    async def free_devices(self, resources: Collection[str]) -> Associated | None:
        """Of those resources, the devices that name a NUMA node."""
        allocatable = await self._ask(rpc.GET_ALLOCATABLE)
        if allocatable is None:
            return None
        groups = [group for group in allocatable.devices if group.resource_name in resources and group.topology.nodes]
        if not groups:
            return {}
        admitted = await self.admitted()
        if admitted is None:
            return None

        taken = {(resource, token) for (_, _, resource), tokens in admitted.tokens.items() for token in tokens}
        free: dict[str, Counter[str]] = {}
        for group in groups:
            free_ids = [token for token in group.device_ids if (group.resource_name, token) not in taken]
            by_numa = free.setdefault(group.resource_name, Counter())
            by_numa.update({str(numa.id): len(free_ids) for numa in group.topology.nodes})
        return free

    async def _ask(self, method: rpc.Method[pb.Empty, rpc.Out]) -> rpc.Out | None:
        for _ in range(_RATE_LIMIT_TRIES):
            try:
                return await method.call(self.socket, pb.Empty(), timeout_s=self._timings.pod_resources_timeout_s)
            except grpc.aio.AioRpcError as error:
                if error.code() is not grpc.StatusCode.RESOURCE_EXHAUSTED:
                    return None
            await asyncio.sleep(self._timings.rate_limit_pause_s)
        return None
