"""The stand-in kubelet's part in DRA: it has claims prepared and unprepared, and applies their CDI specs."""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import grpc

from deviceplugin import dra_pb2 as pb
from deviceplugin.dra import api as dra_api
from deviceplugin.node import rpc
from kube.api import Api, claim_path
from protocol.dra.names import DRIVER
from protocol.dra.objects import ResourceClaim
from protocol.dra.shelf import claim_key
from protocol.objects import Pod

DEVICE_NODES = "LAB_DEVICE_NODES"
"""A made-up variable, with the device nodes that CDI would give a container."""

_TIMEOUT_S = 45.0


class NotPreparedError(Exception):
    """The pod waits, and is tried again."""


def cdi_folder(kubelet_root: Path) -> Path:
    return kubelet_root / "cdi"


class ClaimManager:
    """It serves only our driver. The devices of any other count as prepared."""

    def __init__(self, api: Api, folder: rpc.KubeletDir) -> None:
        self._api = api
        self._folder = folder
        self._claims: dict[str, pb.Claim] = {}
        self._users: dict[str, set[str]] = {}
        self._devices: dict[str, list[pb.Device]] = {}

    def holds_any_for(self, pod_uid: str) -> bool:
        return any(pod_uid in users for users in self._users.values())

    async def prepare(self, pod: Pod) -> dict[str, dict[str, str]]:
        """Each container's variables. Raises ApiError and NotPreparedError."""
        env: dict[str, dict[str, str]] = {}
        for entry in pod.spec.resource_claims or ():
            key = claim_key(pod, entry)
            claim = await self._api.find(claim_path(key), ResourceClaim) if key else None
            if not claim or not claim.status.allocation:
                raise NotPreparedError(f"claim {entry.name} is not allocated")
            if all(consumer.uid != pod.metadata.uid for consumer in claim.status.reserved_for or ()):
                raise NotPreparedError(f"claim {entry.name} is not reserved for the pod")
            if not claim.status.allocation.our_results():
                continue
            devices = await self._prepared(claim, pod.metadata.uid)
            for container, _ in pod.containers():
                requests = [each.request for each in container.resources.claims or () if each.name == entry.name]
                for device in devices:
                    if any(not request or request in device.request_names for request in requests):
                        self._apply(device, env.setdefault(container.name, {}))
        return env

    async def keep_only_for(self, pod_uids: Collection[str]) -> bool:
        """Whether all other claims are unprepared now. Until a pod's are, it cannot go."""
        is_done = True
        for uid, users in list(self._users.items()):
            if staying := users.intersection(pod_uids):
                self._users[uid] = staying
                continue
            with suppress(NotPreparedError, grpc.aio.AioRpcError):
                request = pb.Claims(claims=[self._claims[uid]])
                answer = await dra_api.UNPREPARE.call(await self._endpoint(), request, timeout_s=_TIMEOUT_S)
                if not answer.claims[uid].error:
                    del self._users[uid], self._claims[uid]
                    self._devices.pop(uid, None)
            is_done = is_done and uid not in self._users
        return is_done

    async def _prepared(self, claim: ResourceClaim, pod_uid: str) -> list[pb.Device]:
        uid = claim.metadata.uid
        self._claims[uid] = pb.Claim(namespace=claim.metadata.namespace, name=claim.metadata.name, uid=uid)
        self._users.setdefault(uid, set()).add(pod_uid)
        if uid not in self._devices:
            request = pb.Claims(claims=[self._claims[uid]])
            try:
                answer = (await dra_api.PREPARE.call(await self._endpoint(), request, timeout_s=_TIMEOUT_S)).claims[uid]
            except grpc.aio.AioRpcError as error:
                raise NotPreparedError(rpc.problem_of(error)) from None
            if answer.error:
                raise NotPreparedError(answer.error)
            self._devices[uid] = list(answer.devices)
        return self._devices[uid]

    async def _endpoint(self) -> Path:
        for socket in self._folder.plugin_registry.glob("*.sock"):
            with suppress(grpc.aio.AioRpcError):
                info = await dra_api.GET_INFO.call(socket, pb.Nothing(), timeout_s=1)
                if info.name == DRIVER and dra_api.PLUGIN_SERVICE in info.supported_versions:
                    return Path(info.endpoint)
        raise NotPreparedError(f"DRA driver {DRIVER} is not registered")

    def _apply(self, device: pb.Device, env: dict[str, str]) -> None:
        for path in cdi_folder(self._folder.root).glob("*.json"):
            with suppress(FileNotFoundError):
                spec = json.loads(path.read_text())
                for listed in spec["devices"]:
                    if f"{spec['kind']}={listed['name']}" in device.cdi_device_ids:
                        edits = listed["containerEdits"]
                        env |= dict(variable.split("=", 1) for variable in edits.get("env", ()))
                        nodes = [*env.get(DEVICE_NODES, "").split(), *(node["path"] for node in edits["deviceNodes"])]
                        env[DEVICE_NODES] = " ".join(nodes)
