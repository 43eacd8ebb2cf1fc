"""The node's annotations that span all families: reports on its devices, and on other plugins' free ones."""

import asyncio
import logging
import time
from collections.abc import Sequence

from deviceplugin.kubelet.allocator import Allocator
from deviceplugin.node.checkpoint import Checkpoint
from deviceplugin.node.view import NodeView
from kube.api import Api, ApiError
from protocol import keys
from protocol.codecs.lock import Owner
from protocol.codecs.reports import Disagreements, encode_associated, encode_disagreements, encode_memory
from protocol.codecs.tree import encode_tree
from protocol.devices import Device
from protocol.family import Names
from protocol.objects import Node, Role
from protocol.resources import asks_for_devices
from protocol.topology import Place, Topology
from vendors.common.driver import DeviceUse

log = logging.getLogger(__name__)

_ROUND_S = 2.0
_MOST_ROUNDS_PUT_OFF = 5
_USE_STEP, _USE_SPACING_S = 0.05, 60.0
_MOST_NAMED = 20


class Surveyor:
    """It writes only what differs from the node's object, and at most once a round."""

    def __init__(
        self, api: Api, view: NodeView, allocator: Allocator, checkpoint: Checkpoint, families: Sequence[Names]
    ) -> None:
        self._api = api
        self._view = view
        self._allocator = allocator
        self._checkpoint = checkpoint
        self._families = families
        self._devices: dict[str, list[tuple[Device, Place]]] = {}
        self._rounds_put_off = 0
        self._used_mib: dict[str, int] = {}
        self._use: str | None = None
        self._next_use_report = 0.0
        self._compared: object = None
        self._disagreements: str | None = None

    def set_uses(self, uses: Sequence[tuple[Device, DeviceUse]]) -> None:
        """Each report is a write to the node, so it takes a large change, and time."""
        measured = {
            d.id: (use.memory_bytes // 2**20, d.kind.capacity.memory_mib)
            for d, use in uses
            if use.memory_bytes is not None
        }
        has_changed = any(
            key not in self._used_mib or abs(mib - self._used_mib[key]) > _USE_STEP * size
            for key, (mib, size) in measured.items()
        )
        is_first = not measured.keys() <= self._used_mib.keys()
        if has_changed and (is_first or time.monotonic() >= self._next_use_report):
            self._used_mib |= {key: mib for key, (mib, _) in measured.items()}
            self._use, self._next_use_report = encode_memory(self._used_mib), time.monotonic() + _USE_SPACING_S

    def set_devices(self, family: str, devices: Sequence[Device], topology: Topology) -> None:
        self._devices[family] = [(device, topology.place(device.id)) for device in devices]

    async def run(self) -> None:
        problem = ""
        while True:
            await asyncio.sleep(_ROUND_S)
            try:
                await self._allocator.tidy()
                await self._compare_with_kubelet()
                if self._devices and (node := self._view.node):
                    await self.publish(node)
                problem = ""
            except ApiError as error:
                if str(error) != problem:
                    log.warning("cannot report the node's devices, and will keep trying: %s", error)
                problem = str(error)

    async def _compare_with_kubelet(self) -> None:
        """When the running pods or their annotations have changed, and for as long as the two disagree."""
        running = [pod for pod in self._view.live_pods.values() if pod.started and not pod.metadata.deletion_timestamp]
        state = {
            (pod.metadata.uid, *(names.allocated in pod.metadata.annotations for names in self._families))
            for pod in running
        }
        if (state == self._compared and not self._disagreements) or (tokens := await self._view.given_tokens()) is None:
            return
        self._compared, found = state, Disagreements(1)
        for names in self._families:
            given = {owner for owner, _, resource in tokens if names.is_served(resource)}
            for pod in running:
                is_listed = any(role is not Role.INIT and asks_for_devices(c, names) for c, role in pod.containers())
                is_booked, is_given = names.allocated in pod.metadata.annotations, Owner.of(pod) in given
                if (
                    is_listed
                    and is_booked != is_given
                    and len(some := found.unserved if is_booked else found.unbooked) < _MOST_NAMED
                ):
                    some.append(pod.full_name)
        self._disagreements = encode_disagreements(found)

    async def publish(self, node: Node) -> None:
        devices = (each for family in self._devices.values() for each in family)
        facts: dict[str, str | None] = {keys.DEVICE_TREE: encode_tree(devices, self._checkpoint.consumers())}
        facts |= {keys.DEVICE_USE: self._use, keys.DISAGREEMENTS: self._disagreements}
        extended = (name for name in node.status.allocatable if "/" in name)
        others = {name for name in extended if not any(names.is_served(name) for names in self._families)}
        if (free := await self._view.free_devices(others) if others else {}) is not None:
            facts[keys.ASSOCIATED_DEVICES] = encode_associated(free) if free else None
        annotations = node.metadata.annotations
        news = {key: value for key, value in facts.items() if annotations.get(key) != value}
        # A write makes the next bind read the node again, so a burst gets to finish first.
        if news and keys.NODE_LOCK in annotations and self._rounds_put_off < _MOST_ROUNDS_PUT_OFF:
            self._rounds_put_off += 1
        elif news:
            self._rounds_put_off = 0
            await self._api.annotate_node(self._view.name, news)
