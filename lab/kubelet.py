"""A stand-in kubelet, for where a real one cannot serve. It speaks the real APIs, and runs no containers.

Instead it notes each container's variables in the pod's ENV_ANNOTATION. tests/kubelet_contract.py holds it to
what the real kubelet does.
"""

import asyncio
import json
import logging
from contextlib import suppress
from typing import Any

import grpc
import msgspec

from deviceplugin import kubelet_pb2 as pb
from deviceplugin import rpc
from kube.api import Api, ApiError, node_path, pod_path
from kube.waiting import wait_for_change
from kube.watch import Mirror, Watcher
from protocol.booking import device_count
from protocol.objects import Pod, Role

log = logging.getLogger(__name__)

ENV_ANNOTATION = "lab.slicewise.io/env"

_SIZE = {"cpu": "96", "memory": "1Ti", "ephemeral-storage": "1Ti", "pods": "250"}
_RETRY_S = 0.5


class _RejectedError(Exception):
    pass


class StandInKubelet:
    def __init__(self, api: Api, name: str, folder: rpc.KubeletDir) -> None:
        self._api = api
        self._name = name
        self._folder = folder
        self._changed = asyncio.Event()
        self._pods = Mirror[Pod](self._changed.set)
        self._tasks = asyncio.TaskGroup()
        self._plugins: dict[str, tuple[str, asyncio.Task[None]]] = {}
        self._devices: dict[str, dict[str, bool]] = {}
        self._wants_pre_start: dict[str, bool] = {}
        self._reported: dict[str, Any] = {}
        self._admitted: dict[str, tuple[Pod, set[str]]] = {}
        self._verdicts: dict[str, dict[str, Any] | None] = {}

    async def run(self) -> None:
        await self._create_node()
        for socket in (self._folder.registration_socket, self._folder.pod_resources_socket):
            socket.parent.mkdir(parents=True, exist_ok=True)
            for leftover in socket.parent.glob("*.sock"):
                leftover.unlink()
        async with self._tasks:
            self._servers = [
                await rpc.start_server(
                    self._folder.pod_resources_socket, rpc.LIST_POD_RESOURCES.answered_by(self._list)
                ),
                await rpc.start_server(self._folder.registration_socket, rpc.REGISTER.answered_by(self._register)),
            ]
            self._tasks.create_task(
                Watcher(self._api, "/api/v1/pods", Pod, self._pods, fields=f"spec.nodeName={self._name}").run()
            )
            while True:
                try:
                    await self._report_node()
                    await self._sync_pods()
                except ApiError as error:
                    log.warning("node %s: %s", self._name, error)
                    await asyncio.sleep(_RETRY_S)
                else:
                    await wait_for_change(self._changed, at_most_s=60)

    async def _create_node(self) -> None:
        labels = {"kubernetes.io/hostname": self._name, "kubernetes.io/os": "linux", "gpu": "on"}
        status = {"capacity": _SIZE, "allocatable": _SIZE, "conditions": [{"type": "Ready", "status": "True"}]}
        try:
            await self._api.create(
                "/api/v1/nodes", {"metadata": {"name": self._name, "labels": labels}, "status": status}
            )
        except ApiError as error:
            if error.status != 409:
                raise

    async def _register(self, request: pb.RegisterRequest, context: rpc.Context) -> pb.Empty:
        if request.version != rpc.API_VERSION:
            await context.abort(grpc.StatusCode.UNKNOWN, f"API version {request.version!r} is not supported")
        options = await rpc.GET_OPTIONS.call(self._folder.plugins / request.endpoint, pb.Empty(), timeout_s=10)
        self._wants_pre_start[request.resource_name] = options.pre_start_required
        if earlier := self._plugins.get(request.resource_name):
            earlier[1].cancel()
        follower = self._tasks.create_task(self._follow(request.resource_name, request.endpoint))
        self._plugins[request.resource_name] = request.endpoint, follower
        return pb.Empty()

    async def _follow(self, resource: str, endpoint: str) -> None:
        with suppress(grpc.aio.AioRpcError):
            async for listing in rpc.LIST_AND_WATCH.stream(self._folder.plugins / endpoint, pb.Empty()):
                self._devices[resource] = {device.id: device.health == rpc.HEALTHY for device in listing.devices}
                self._changed.set()
        self._devices[resource] = dict.fromkeys(self._devices.get(resource, ()), False)
        self._changed.set()

    async def _list(self, request: pb.Empty, context: rpc.Context) -> pb.ListPodResourcesResponse:
        return pb.ListPodResourcesResponse(
            pod_resources=[
                pb.PodResources(
                    name=pod.metadata.name,
                    namespace=pod.metadata.namespace,
                    containers=[
                        pb.ContainerResources(name=c.name) for c, role in pod.containers() if role is not Role.INIT
                    ],
                )
                for pod, _ in self._admitted.values()
            ]
        )

    async def _report_node(self) -> None:
        status = {
            "capacity": {resource: str(len(health)) for resource, health in self._devices.items()},
            "allocatable": {resource: str(sum(health.values())) for resource, health in self._devices.items()},
        }
        if status != self._reported:
            await self._api.patch(f"{node_path(self._name)}/status", {"status": status}, msgspec.Raw)
            self._reported = status

    async def _sync_pods(self) -> None:
        pods = dict(self._pods.items)
        self._admitted = {uid: held for uid, held in self._admitted.items() if uid in pods and not pods[uid].finished}
        self._verdicts = {uid: verdict for uid, verdict in self._verdicts.items() if uid in pods}
        for uid, pod in pods.items():
            path = pod_path(pod.metadata.namespace, pod.metadata.name)
            if pod.started:
                self._admitted.setdefault(uid, (pod, set()))
            try:
                if pod.metadata.deletion_timestamp:
                    await self._api.delete(path, {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
                    continue
                if pod.status.phase == "Pending" and uid not in self._verdicts:
                    self._verdicts[uid] = await self._admit(pod)
                if verdict := self._verdicts.get(uid):
                    await self._api.patch(f"{path}/status", verdict, msgspec.Raw)
                    self._verdicts[uid] = None
            except ApiError as error:
                if error.status not in (404, 409, 422):
                    raise

    async def _admit(self, pod: Pod) -> dict[str, Any]:
        """One container and one resource per call. Only the pod being admitted, and earlier ones, are listed."""
        uid = pod.metadata.uid
        held: set[str] = set()
        self._admitted[uid] = pod, held
        env: dict[str, dict[str, str]] = {}
        try:
            for container, role in pod.containers():
                for resource in list(self._devices):
                    if count := device_count(container, resource):
                        ids, reply = await self._allocate(resource, count)
                        env.setdefault(container.name, {}).update(reply.envs)
                        held.update(() if role is Role.INIT else ids)  # Later containers reuse an init container's.
        except _RejectedError as error:
            del self._admitted[uid]
            message = f"Pod was rejected: Allocate failed due to {error}, which is unexpected"
            status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
            return {"metadata": {"uid": uid}, "status": status}
        return {
            "metadata": {"uid": uid, "annotations": {ENV_ANNOTATION: json.dumps(env)}},
            "status": {"phase": "Running"},
        }

    async def _allocate(self, resource: str, count: int) -> tuple[list[str], pb.ContainerAllocateResponse]:
        taken = set().union(*(held for _, held in self._admitted.values()))
        ids = [token for token, healthy in self._devices[resource].items() if healthy and token not in taken][:count]
        if len(ids) < count:
            raise _RejectedError(f"requested number of devices unavailable for {resource}")
        request = pb.AllocateRequest(container_requests=[pb.DeviceIds(ids=ids)])
        try:
            socket = self._folder.plugins / self._plugins[resource][0]
            reply = await rpc.ALLOCATE.call(socket, request, timeout_s=None)
            if self._wants_pre_start[resource]:
                await rpc.PRE_START.call(socket, pb.DeviceIds(ids=ids), timeout_s=30)
        except grpc.aio.AioRpcError as error:
            raise _RejectedError(f"rpc error: {error.details()}") from None
        return ids, reply.container_responses[0]
