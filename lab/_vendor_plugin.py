"""A stand-in for the device plugin of any vendor that brings its own. The family's description says what it does.

It registers the family's sample devices and answers the handshake. If the family takes the node lock, it serves the pod
that the lock names from the annotations alone, blanks what it has served, and unlocks.
"""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from deviceplugin.node import rpc
from kube.api import Api, ApiError, node_path, pod_path
from kube.nodelock import release_lock
from lab._plain_plugin import PlainPlugin
from lab.errors import LabError
from protocol import keys
from protocol.codecs.handshake import Handshake, encode_handshake
from protocol.codecs.lock import owner_of
from protocol.objects import Node, Pod
from vendors.catalog import every_family
from vendors.common.third_party import ThirdPartyFamily

MODE = "vendor"
DEVICES_VARIABLE = "STAND_IN_DEVICES"

_REPORT_EVERY_S = 30.0
_RETRY_S = 0.2


class VendorPlugin:
    def __init__(self, api: Api, node_name: str, layout: str, folder: rpc.KubeletDir) -> None:
        """`layout` is COUNTxFAMILY. After it, `,OLD>NEW` renames a model or an id in the register."""
        layout, *renamings = layout.split(",")
        families = {word: family for word, family in every_family().items() if isinstance(family, ThirdPartyFamily)}
        match = re.fullmatch(r"([1-9][0-9]?)x(.+)", layout)
        if match is None or match[2] not in families:
            raise LabError(f"{layout!r} is not COUNTxFAMILY, with one of {', '.join(families)}")
        self._family = families[match[2]]
        self._sample = self._family.sample_node(node_name, int(match[1]))
        self._register = dict(self._sample.annotations)
        for old, _, new in (renaming.partition(">") for renaming in renamings):
            self._register = {key: value.replace(old, new) for key, value in self._register.items()}
        self._api = api
        self._node_name = node_name
        self._folder = folder
        self.node_labels = dict(self._sample.labels)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for number, (resource, count) in enumerate(self._sample.capacity.items()):
                ids = [f"token-{index}" for index in range(count)]
                plugin = PlainPlugin(resource, ids, self._serve, self._folder, f"vendor-{number}.sock")
                tasks.create_task(plugin.run())
            while self._register:
                has_reported = await self._report()
                await asyncio.sleep(_REPORT_EVERY_S if has_reported else _RETRY_S)

    async def _report(self) -> bool:
        """False while the node does not exist."""
        annotations = dict(self._register)
        if handshake := self._family.names.handshake:
            annotations[handshake] = encode_handshake(Handshake.REPORTED, datetime.now(UTC))
        with suppress(ApiError):
            await self._api.annotate_node(self._node_name, annotations)
            return True
        return False

    async def _serve(self, ids: Sequence[str]) -> dict[str, str]:
        if not self._family.description.lock:
            return {}
        try:
            return {DEVICES_VARIABLE: ",".join(await self._take_next_container(len(ids)))}
        except ApiError as error:
            raise LookupError(str(error)) from None

    async def _take_next_container(self, count: int) -> list[str]:
        """Raises ApiError and LookupError."""
        node = await self._api.get(node_path(self._node_name), Node)
        owner = owner_of(node.metadata.annotations.get(keys.NODE_LOCK, ""))
        if owner is None:
            raise LookupError(f"no binding pod found on node {self._node_name}")
        path, key = pod_path(owner.namespace, owner.name), self._family.names.to_allocate
        segments = (await self._api.get(path, Pod)).metadata.annotations.get(key, "").split(";")
        position = next((position for position, segment in enumerate(segments) if segment), None)
        if position is None or segments[position].count(":") != count:
            raise LookupError("device number not matched")

        device_ids = [entry.partition(",")[0] for entry in segments[position].split(":") if entry]
        segments[position] = ""
        changes = {key: ";".join(segments)}
        if not any(segments):
            changes[keys.BIND_PHASE] = keys.BindPhase.SUCCESS
        await self._api.patch(path, {"metadata": {"annotations": changes}}, Pod)
        if not any(segments):
            await release_lock(self._api, node, owner)
        return device_ids
