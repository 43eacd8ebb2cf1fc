"""The node's annotations of one family, and its answer to the handshake. They are written only when wrong."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from deviceplugin.node.settings import AgentSettings
from deviceplugin.node.usage.foreign import worth_reporting
from deviceplugin.node.view import NodeView
from kube.api import Api, ApiError
from kube.waiting import wait_for_change
from protocol.codecs.handshake import Handshake, decode_handshake, encode_handshake
from protocol.codecs.partitions import Partition, encode_existing
from protocol.codecs.register import encode_register, encode_text_register
from protocol.codecs.reports import encode_links, encode_memory
from protocol.devices import Device
from protocol.family import Names
from protocol.topology import Topology, encode_topology

log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, api: Api, view: NodeView, names: Names, settings: AgentSettings) -> None:
        self._api = api
        self._view = view
        self._names = names
        self._settings = settings
        self._timings = settings.timings
        self._hardware: dict[str, str | None] = {}
        self._foreign_mib: Mapping[str, int] = {}
        self._next_foreign_report_s = 0.0
        self._instances: Sequence[Partition] = ()
        self._changed = asyncio.Event()
        view.node_changed.append(self._changed)

    def set_devices(self, devices: Sequence[Device], topology: Topology) -> None:
        needs_json = any(device.kind.resources for device in devices)
        encode = encode_text_register if self._settings.text_register and not needs_json else encode_register
        has_scores = self._settings.link_scores and any(any(row) for row in topology.shape.strengths)
        self._hardware = {
            self._names.register: encode(devices),
            self._names.topology: encode_topology(topology) if topology.shape.dimensions else None,
            self._names.link_scores: encode_links(topology.links) if has_scores else None,
        }
        self._changed.set()

    def set_instances(self, instances: Sequence[Partition]) -> None:
        if instances != self._instances:
            self._instances = instances
            self._changed.set()

    def set_foreign_memory(self, measured_mib: Mapping[str, int]) -> None:
        now_s = self._timings.clock()
        if now_s >= self._next_foreign_report_s and worth_reporting(self._foreign_mib, measured_mib):
            self._foreign_mib = measured_mib
            self._next_foreign_report_s = now_s + self._timings.foreign_report_spacing_s
            self._changed.set()

    async def run(self) -> None:
        timings = self._timings
        backoff = timings.node_write_backoff()
        problem = ""
        while True:
            if self._is_current():
                await wait_for_change(self._changed, at_most_s=timings.publish_recheck_s)
                continue
            tried = self._case()
            try:
                await self._write(Handshake.REPORTED)
            except ApiError as error:
                if str(error) != problem:
                    log.warning("cannot register on node %s, and will keep trying: %s", self._view.name, error)
                problem = str(error)
                await self._rest(backoff.after(error), tried)
            else:
                problem = ""
                backoff.reset()
            await asyncio.sleep(timings.publish_spacing_s)

    async def sign_off(self) -> None:
        """The kubelet takes up to 10 s to report that we are gone, and would fail the pods sent here meanwhile."""
        try:
            async with asyncio.timeout(self._timings.sign_off_timeout_s):
                await self._write(Handshake.DELETED)
        except (ApiError, TimeoutError) as error:
            log.warning("cannot tell the scheduler that we are stopping: %s", error)

    async def _rest(self, seconds: float, tried: object) -> None:
        """A card that fails meanwhile, or a node that is made anew, does not wait."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._case() == tried:
                    self._changed.clear()
                    await self._changed.wait()

    def _case(self) -> object:
        node = self._view.node
        return self._hardware, node and node.metadata.uid

    def _is_current(self) -> bool:
        node = self._view.node
        annotations = node.metadata.annotations if node else {}
        answered = decode_handshake(annotations.get(self._names.handshake, "")) is Handshake.REPORTED
        return answered and all(annotations.get(key) == value for key, value in self._facts().items())

    def _facts(self) -> dict[str, str | None]:
        foreign = encode_memory(self._foreign_mib) if self._foreign_mib else None
        existing = encode_existing(self._instances) if self._instances else None
        facts = {**self._hardware, self._names.foreign_memory: foreign, self._names.existing_partitions: existing}
        return {key: value for key, value in facts.items() if key}  # A family need not have every annotation.

    async def _write(self, state: Handshake) -> None:
        handshake = encode_handshake(state, datetime.now(UTC))
        await self._api.annotate_node(self._view.name, {**self._facts(), self._names.handshake: handshake})
