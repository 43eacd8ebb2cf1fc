"""Keeps the node's ResourceSlices right. The kubelet deletes them when it starts, and when we have been away."""

import asyncio
import hashlib
import logging
from collections.abc import Callable, Sequence

import msgspec

from deviceplugin.dra.slices import Gates, Json, Published, publish, slices_of
from deviceplugin.node.timings import Timings
from deviceplugin.node.view import NodeView
from kube.api import Api, ApiError
from kube.waiting import wait_for_change
from kube.watch import Mirror, Watcher
from protocol.devices import Device
from protocol.dra.names import DRIVER, FAILED_TAINT, OUR_SLICES, SLICES
from protocol.dra.objects import Pool, ResourceSlice
from protocol.objects import Object, Record
from vendors.common.claims import ClaimDriver

log = logging.getLogger(__name__)

_DIGEST = "slicewise.io/digest"
_LONGEST_STEM = 200


class _Named(Record):
    name: str = ""


class _Outline(Record):
    pool: Pool = msgspec.field(default_factory=Pool)
    devices: list[_Named] | None = None


class _Slice(Object):
    spec: _Outline = msgspec.field(default_factory=_Outline)


class SlicePublisher:
    def __init__(self, api: Api, view: NodeView, driver: ClaimDriver, timings: Timings) -> None:
        self.on_published: Callable[[Sequence[Device], Sequence[Published]], None] = lambda devices, published: None
        self.problem = ""
        self._api = api
        self._view = view
        self._driver = driver
        self._timings = timings
        self._changed = asyncio.Event()
        self._slices = Mirror[_Slice](self._changed.set)
        self._watcher = Watcher(api, SLICES, _Slice, self._slices, fields=f"spec.nodeName={view.name},{OUR_SLICES}")
        self._gates: Gates | None = None
        self._devices: Sequence[Device] = ()
        self._is_serving = False

    def set_devices(self, devices: Sequence[Device], *, is_serving: bool) -> None:
        if devices != self._devices or is_serving != self._is_serving:
            self._devices, self._is_serving = devices, is_serving
            self.on_published(devices, publish(devices, self._driver, self._gates or Gates()))
            self._changed.set()

    async def run(self) -> None:
        timings = self._timings
        backoff = timings.node_write_backoff()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watcher.run())
            while True:
                try:
                    await self._reconcile()
                except ApiError as error:
                    if error.status != 409:  # Else our watch was behind.
                        self._complain(f"cannot publish the node's ResourceSlices: {error}")
                    await asyncio.sleep(timings.publish_spacing_s if error.status == 409 else backoff.after(error))
                    continue
                backoff.reset()
                await asyncio.sleep(timings.publish_spacing_s)
                await wait_for_change(self._changed, at_most_s=timings.publish_recheck_s)

    def _complain(self, problem: str) -> None:
        if problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem

    async def _reconcile(self) -> None:
        if not self._watcher.listed.is_set() or self._view.node is None:
            self.problem = f"cannot list the node's ResourceSlices: {self._watcher.problem}"
            self._changed.set()
            return
        if self._gates is None or not self._is_right(self._wanted(self._gates)):
            self._gates = await self._probe()  # An upgrade may have changed them.
            wanted = self._wanted(self._gates)
            if not self._is_right(wanted):
                await self._write(wanted)
        self.problem = ""

    def _wanted(self, gates: Gates) -> dict[str, list[Json]]:
        """The devices of each slice, by its name."""
        published = publish(self._devices, self._driver, gates)
        self.on_published(self._devices, published)
        slices = slices_of(published, gates) if self._is_serving else []
        return {self._name(str(position)): devices for position, devices in enumerate(slices)}

    def _is_right(self, wanted: dict[str, list[Json]]) -> bool:
        existing = {each.metadata.name: each for each in self._slices.items.values()}
        if existing.keys() != wanted.keys() or len({each.spec.pool.generation for each in existing.values()}) > 1:
            return False
        digest = _digest(wanted)
        return all(
            each.metadata.annotations.get(_DIGEST) == digest
            and [device.name for device in each.spec.devices or ()] == [device["name"] for device in wanted[name]]
            for name, each in existing.items()
        )

    async def _probe(self) -> Gates:
        """The API server drops the fields of the features that are off."""
        device = {"name": "probe", "allowMultipleAllocations": True}
        device["taints"] = [{"key": FAILED_TAINT, "effect": "NoSchedule"}]
        body = self._slice(self._name("probe"), [device], generation=0, count=1, digest="")
        kept = (await self._api.try_create(SLICES, body, ResourceSlice)).spec.devices or []
        return Gates(any(each.allow_multiple_allocations for each in kept), any(each.taints for each in kept))

    async def _write(self, wanted: dict[str, list[Json]]) -> None:
        existing = {each.metadata.name: each for each in self._slices.items.values()}
        generation = 1 + max((each.spec.pool.generation for each in existing.values()), default=0)
        for name, devices in wanted.items():
            body = self._slice(name, devices, generation=generation, count=len(wanted), digest=_digest(wanted))
            if name in existing:
                await self._api.patch(f"{SLICES}/{name}", body, msgspec.Raw)
            else:
                await self._api.create(SLICES, body)
        for name in existing.keys() - wanted.keys():
            await self._api.delete(f"{SLICES}/{name}", {})
        log.info("published %d devices for DRA claims", sum(map(len, wanted.values())))

    def _slice(self, name: str, devices: list[Json], *, generation: int, count: int, digest: str) -> Json:
        node_name = self._view.name
        node_uid = self._view.node.metadata.uid if self._view.node else ""
        owner = {"apiVersion": "v1", "kind": "Node", "name": node_name, "uid": node_uid, "controller": True}
        pool = {"name": node_name, "generation": generation, "resourceSliceCount": count}
        return {
            "metadata": {"name": name, "annotations": {_DIGEST: digest}, "ownerReferences": [owner]},
            "spec": {"driver": DRIVER, "nodeName": node_name, "pool": pool, "devices": devices},
        }

    def _name(self, suffix: str) -> str:
        stem = self._view.name
        if len(stem) > _LONGEST_STEM:
            stem = hashlib.sha256(stem.encode()).hexdigest()
        return f"{stem}-{DRIVER}-{suffix}"


def _digest(wanted: dict[str, list[Json]]) -> str:
    return hashlib.sha256(msgspec.json.encode(wanted)).hexdigest()[:16]
