"""The node's annotations that span all families: reports on its devices, and on other plugins' free ones."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence

from deviceplugin.node.checkpoint import Checkpoint
from deviceplugin.node.pod_resources import GivenTokens
from deviceplugin.node.timings import DEFAULT_TIMINGS, Timings
from deviceplugin.node.view import NodeView
from kube._errands import Errands
from kube.api import Api
from protocol import keys
from protocol.codecs.lock import Owner
from protocol.codecs.reports import Disagreements, encode_associated, encode_disagreements, encode_memory
from protocol.codecs.tree import encode_tree
from protocol.devices import Device
from protocol.family import Names
from protocol.objects import Node, Pod, Role
from protocol.resources import asks_for_devices
from protocol.topology import Place, Topology
from vendors.common.driver import DeviceUse
from vendors.common.units import MIB

log = logging.getLogger(__name__)

_MOST_ROUNDS_PUT_OFF = 5
_USE_STEP = 0.05  # Of a device's memory.
_MOST_NAMED = 20


class DeviceReporter:
    """It writes only what differs from the node's object, and at most once a round."""

    def __init__(
        self,
        api: Api,
        view: NodeView,
        checkpoint: Checkpoint,
        families: Sequence[Names],
        *,
        before_round: Callable[[], Awaitable[None]],
        timings: Timings = DEFAULT_TIMINGS,
    ) -> None:
        """`before_round` may raise ApiError."""
        self._api = api
        self._view = view
        self._checkpoint = checkpoint
        self._families = families
        self._before_round = before_round
        self._timings = timings
        self._devices: dict[str, list[tuple[Device, Place]]] = {}
        self._rounds_put_off = 0
        self._used_mib: dict[str, int] = {}
        self._use: str | None = None
        self._next_use_report_s = 0.0
        self._compared: object = None
        self._disagreements: str | None = None

    def set_uses(self, uses: Sequence[tuple[Device, DeviceUse]]) -> None:
        """Each report is a write to the node, so it takes a large change, and time."""
        measured_mib: dict[str, int] = {}
        has_new_device = has_large_change = False
        for device, use in uses:
            if use.memory_bytes is None:
                continue
            used_mib = measured_mib[device.id] = use.memory_bytes // MIB
            if device.id not in self._used_mib:
                has_new_device = True
            elif abs(used_mib - self._used_mib[device.id]) > _USE_STEP * device.kind.capacity.memory_mib:
                has_large_change = True

        now_s = self._timings.clock()
        if has_new_device or (has_large_change and now_s >= self._next_use_report_s):
            self._used_mib |= measured_mib
            self._use = encode_memory(self._used_mib)
            self._next_use_report_s = now_s + self._timings.use_report_spacing_s

    def set_devices(self, family: str, devices: Sequence[Device], topology: Topology) -> None:
        self._devices[family] = [(device, topology.place(device.id)) for device in devices]

    async def run(self) -> None:
        timings = self._timings
        backoff = timings.node_write_backoff()
        async with Errands(backoff, clock=timings.clock) as errands:
            while True:
                await asyncio.sleep(timings.device_report_round_s)
                # Apart, so that the checkpoint is still tidied while the node cannot be written to.
                for step, what in ((self._look, "check the node's pods"), (self._report, "report the node's devices")):
                    if task := errands.offer(what, step, lane=what, what=what):
                        await asyncio.wait([task])

    async def publish(self, node: Node) -> None:
        """Raises ApiError."""
        facts = await self._facts(node)
        annotations = node.metadata.annotations
        news = {key: value for key, value in facts.items() if annotations.get(key) != value}
        if not news:
            return
        # A write makes the next bind read the node again, so a burst gets to finish first.
        if keys.NODE_LOCK in annotations and self._rounds_put_off < _MOST_ROUNDS_PUT_OFF:
            self._rounds_put_off += 1
            return
        self._rounds_put_off = 0
        await self._api.annotate_node(self._view.name, news)

    async def _look(self) -> None:
        await self._before_round()
        await self._compare_with_kubelet()

    async def _report(self) -> None:
        node = self._view.node
        if node and self._devices:
            await self.publish(node)

    async def _facts(self, node: Node) -> dict[str, str | None]:
        devices = itertools.chain.from_iterable(self._devices.values())
        facts = {
            keys.DEVICE_TREE: encode_tree(devices, self._checkpoint.consumers()),
            keys.DEVICE_USE: self._use,
            keys.DISAGREEMENTS: self._disagreements,
        }
        of_others = {resource for resource in node.status.allocatable if self._is_another_plugin_s(resource)}
        free = await self._view.free_devices(of_others) if of_others else {}
        if free is not None:
            facts[keys.ASSOCIATED_DEVICES] = encode_associated(free) if free else None
        return facts

    def _is_another_plugin_s(self, resource: str) -> bool:
        is_extended = "/" in resource
        return is_extended and not any(names.is_served(resource) for names in self._families)

    async def _compare_with_kubelet(self) -> None:
        """When the running pods or their annotations have changed, and for as long as the two disagree."""
        running = [pod for pod in self._view.live_pods.values() if pod.started and not pod.metadata.deletion_timestamp]
        state = {pod.metadata.uid: [_is_booked(pod, names) for names in self._families] for pod in running}
        if state == self._compared and not self._disagreements:
            return
        tokens = await self._view.given_tokens()
        if tokens is None:
            return
        self._compared = state
        self._disagreements = encode_disagreements(_disagreements(running, tokens, self._families))


def _disagreements(running: Sequence[Pod], tokens: GivenTokens, families: Iterable[Names]) -> Disagreements:
    unbooked: list[str] = []
    unserved: list[str] = []
    for names in families:
        given = {owner for owner, _, resource in tokens if names.is_served(resource)}
        for pod in running:
            if not _kubelet_lists_devices(pod, names):
                continue
            is_booked = _is_booked(pod, names)
            is_given = Owner.of(pod) in given
            if is_given and not is_booked:
                unbooked.append(pod.full_name)
            elif is_booked and not is_given:
                unserved.append(pod.full_name)
    return Disagreements(version=1, unbooked=unbooked[:_MOST_NAMED], unserved=unserved[:_MOST_NAMED])


def _is_booked(pod: Pod, names: Names) -> bool:
    return names.allocated in pod.metadata.annotations


def _kubelet_lists_devices(pod: Pod, names: Names) -> bool:
    """It leaves out those of plain init containers."""
    return any(role is not Role.INIT and asks_for_devices(container, names) for container, role in pod.containers())
