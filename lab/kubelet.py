"""A stand-in kubelet, for where a real one cannot serve. It speaks the real APIs, and runs no containers.

Instead it notes each container's variables in the pod's ENV_ANNOTATION, and lets a Job's pod that only sleeps succeed.
tests/kubelet_contract.py holds it to what the real kubelet does.
"""

import asyncio
import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import grpc
import msgspec

from deviceplugin import kubelet_pb2 as pb
from deviceplugin.node import rpc
from kube.api import Api, ApiError, node_path, pod_path
from kube.waiting import wait_for_change
from kube.watch import Mirror, Watcher
from lab._claims import ClaimManager, NotPreparedError
from lab._sleepers import sleep_s, succeeded
from protocol.objects import Pod, Role
from protocol.resources import device_count

log = logging.getLogger(__name__)

ENV_ANNOTATION = "lab.slicewise.io/env"

_SIZE = {"cpu": "96", "memory": "1Ti", "ephemeral-storage": "1Ti", "pods": "250"}
_RETRY_S = 0.5

_Held = dict[tuple[str, str], list[str]]
"""Ids by container and resource."""


class _RejectedError(Exception):
    pass


class StandInKubelet:
    def __init__(self, api: Api, name: str, folder: rpc.KubeletDir, *, labels: Mapping[str, str] | None = None) -> None:
        self._labels = {"gpu": "on"} if labels is None else labels
        self._api = api
        self._name = name
        self._folder = folder
        self._changed = asyncio.Event()
        self._pods = Mirror[Pod](self._changed.set)
        self._tasks = asyncio.TaskGroup()
        self._endpoints: dict[str, list[str]] = {}  # By resource. The last one serves.
        self._forgotten: set[str] = set()
        self._devices: dict[str, dict[str, bool]] = {}
        self._numa: dict[tuple[str, str], pb.TopologyInfo] = {}
        self._options: dict[str, pb.DevicePluginOptions] = {}
        self._reported: dict[str, Any] = {}
        self._admitted: dict[str, tuple[Pod, _Held]] = {}
        self._verdicts: dict[str, dict[str, Any] | None] = {}
        self._claims = ClaimManager(api, folder)
        self._unprepared: dict[str, dict[str, dict[str, str]]] = {}  # The variables so far, of pods that are admitted.

    async def run(self) -> None:
        await self._create_node()
        for socket in (self._folder.registration_socket, self._folder.pod_resources_socket):
            socket.parent.mkdir(parents=True, exist_ok=True)
            for leftover in socket.parent.glob("*.sock"):
                leftover.unlink()
        async with self._tasks:
            self._servers = [
                await rpc.start_server(
                    self._folder.pod_resources_socket,
                    rpc.LIST_POD_RESOURCES.answered_by(self._list),
                    rpc.GET_ALLOCATABLE.answered_by(self._list_allocatable),
                ),
                await rpc.start_server(self._folder.registration_socket, rpc.REGISTER.answered_by(self._register)),
            ]
            self._tasks.create_task(
                Watcher(self._api, "/api/v1/pods", Pod, self._pods, fields=f"spec.nodeName={self._name}").run()
            )
            while True:
                try:
                    await self._report_node()
                    is_done = await self._sync_pods()
                except ApiError as error:
                    log.warning("node %s: %s", self._name, error)
                    await asyncio.sleep(_RETRY_S)
                else:
                    await wait_for_change(self._changed, at_most_s=60 if is_done else _RETRY_S)

    async def _create_node(self) -> None:
        labels = {"kubernetes.io/hostname": self._name, "kubernetes.io/os": "linux", **self._labels}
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
        socket = self._folder.plugins / request.endpoint
        options = await rpc.GET_OPTIONS.call(socket, pb.Empty(), timeout_s=10)
        endpoints = self._endpoints.setdefault(request.resource_name, [])
        if request.endpoint in endpoints:
            self._forgotten.add(request.endpoint)  # Like 1.37, which then misses the end of the first connection.
            await context.abort(grpc.StatusCode.UNKNOWN, f"device plugin already connected: {socket}")
        endpoints.append(request.endpoint)
        self._options[request.resource_name] = options
        self._tasks.create_task(self._follow(request.resource_name, request.endpoint))
        return pb.Empty()

    async def _follow(self, resource: str, endpoint: str) -> None:
        with suppress(grpc.aio.AioRpcError):
            async for listing in rpc.LIST_AND_WATCH.stream(self._folder.plugins / endpoint, pb.Empty()):
                self._devices[resource] = {device.id: device.health == rpc.HEALTHY for device in listing.devices}
                self._numa |= {(resource, device.id): device.topology for device in listing.devices}
                self._changed.set()
        if endpoint not in self._forgotten:
            self._endpoints[resource].remove(endpoint)
        if not self._endpoints[resource]:
            self._devices[resource] = dict.fromkeys(self._devices.get(resource, ()), False)
            self._changed.set()

    async def _list(self, request: pb.Empty, context: rpc.Context) -> pb.ListPodResourcesResponse:
        return pb.ListPodResourcesResponse(
            pod_resources=[
                pb.PodResources(
                    name=pod.metadata.name,
                    namespace=pod.metadata.namespace,
                    containers=[
                        pb.ContainerResources(
                            name=c.name,
                            devices=[
                                pb.ContainerDevices(resource_name=resource, device_ids=ids)
                                for (name, resource), ids in held.items()
                                if name == c.name
                            ],
                        )
                        for c, role in pod.containers()
                        if role is not Role.INIT
                    ],
                )
                for pod, held in self._admitted.values()
            ]
        )

    async def _list_allocatable(self, request: pb.Empty, context: rpc.Context) -> pb.AllocatableResourcesResponse:
        return pb.AllocatableResourcesResponse(
            devices=[
                pb.ContainerDevices(resource_name=resource, device_ids=[token], topology=self._numa[resource, token])
                for resource, health in self._devices.items()
                for token, healthy in health.items()
                if healthy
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

    async def _sync_pods(self) -> bool:
        """False if some claims are to be tried again."""
        pods = dict(self._pods.items)
        staying = self._staying()
        has_let_go = await self._claims.keep_only_for(staying)
        self._unprepared = {uid: env for uid, env in self._unprepared.items() if uid in staying}
        self._admitted = {uid: held for uid, held in self._admitted.items() if uid in pods and not pods[uid].finished}
        self._verdicts = {uid: verdict for uid, verdict in self._verdicts.items() if uid in pods}
        for uid, pod in pods.items():
            path = pod_path(pod.metadata.namespace, pod.metadata.name)
            if pod.started:
                self._admitted.setdefault(uid, (pod, {}))
            try:
                if pod.metadata.deletion_timestamp:
                    if not self._claims.holds_any_for(uid):
                        await self._api.delete(path, {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
                    continue
                if pod.status.phase == "Pending" and uid not in self._verdicts:
                    self._verdicts[uid] = await self._admit_while_unpreparing(pod)
                if uid in self._unprepared:
                    self._verdicts[uid] = await self._start(pod)
                if verdict := self._verdicts.get(uid):
                    await self._api.patch(f"{path}/status", verdict, msgspec.Raw, kind="strategic-merge")
                    self._verdicts[uid] = None
                    if uid in self._admitted and any(
                        each.kind == "Job" for each in pod.metadata.owner_references or ()
                    ):
                        self._tasks.create_task(self._end_if_it_only_sleeps(path))
            except ApiError as error:
                if error.status not in (404, 409, 422):
                    raise
        return has_let_go and not self._unprepared

    def _staying(self) -> set[str]:
        pods = self._pods.items
        return {uid for uid, pod in pods.items() if not pod.finished and not pod.metadata.deletion_timestamp}

    async def _admit_while_unpreparing(self, pod: Pod) -> dict[str, Any] | None:
        """A kubelet ends pods beside its admissions, and our plugin may wait in `Allocate` for a claim to go."""
        async with asyncio.TaskGroup() as tasks:
            admission = tasks.create_task(self._admit(pod))
            while not admission.done():
                await self._claims.keep_only_for(self._staying())
                await asyncio.wait([admission], timeout=_RETRY_S)
        return admission.result()

    async def _end_if_it_only_sleeps(self, path: str) -> None:
        with suppress(ApiError):  # It may be deleted meanwhile.
            raw = await self._api.get(path, dict[str, Any])
            if (seconds := sleep_s(raw)) is not None:
                await asyncio.sleep(seconds)
                await self._api.patch(f"{path}/status", succeeded(raw), msgspec.Raw, kind="strategic-merge")

    async def _admit(self, pod: Pod) -> dict[str, Any] | None:
        """The status of a pod that is rejected.

        One container and one resource per call. Only the pod being admitted, and earlier ones, are listed.
        """
        uid = pod.metadata.uid
        held: _Held = {}
        self._admitted[uid] = pod, held
        env: dict[str, dict[str, str]] = {}
        try:
            for container, role in pod.containers():
                for resource in list(self._devices):
                    if count := device_count(container, resource):
                        ids, reply = await self._allocate(resource, count)
                        env.setdefault(container.name, {}).update(reply.envs)
                        if role is not Role.INIT:  # Later containers reuse an init container's.
                            held[container.name, resource] = ids
        except _RejectedError as error:
            del self._admitted[uid]
            message = f"Pod was rejected: Allocate failed due to {error}, which is unexpected"
            status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
            return {"metadata": {"uid": uid}, "status": status}
        self._unprepared[uid] = env
        return None

    async def _start(self, pod: Pod) -> dict[str, Any] | None:
        """Its status, once its DRA claims are prepared."""
        uid = pod.metadata.uid
        try:
            of_claims = await self._claims.prepare(pod)
        except NotPreparedError as error:
            log.warning("pod %s waits for its claims: %s", pod.full_name, error)
            return None
        env = self._unprepared.pop(uid) | of_claims
        return {"metadata": {"uid": uid, "annotations": {ENV_ANNOTATION: json.dumps(env)}}, "status": _running(pod)}

    async def _allocate(self, resource: str, count: int) -> tuple[list[str], pb.ContainerAllocateResponse]:
        given = (ids for _, held in self._admitted.values() for (_, name), ids in held.items() if name == resource)
        taken = set().union(*given)
        free = [token for token, healthy in self._devices[resource].items() if healthy and token not in taken]
        if len(ids := free[:count]) < count:
            raise _RejectedError(f"requested number of devices unavailable for {resource}")
        try:
            socket = self._folder.plugins / self._endpoints[resource][-1]
            if self._options[resource].get_preferred_allocation_available:
                asked = pb.ContainerPreferredAllocationRequest(available_ids=free, allocation_size=count)
                question = pb.PreferredAllocationRequest(container_requests=[asked])
                ids = list((await rpc.GET_PREFERRED.call(socket, question, timeout_s=None)).container_responses[0].ids)
            request = pb.AllocateRequest(container_requests=[pb.DeviceIds(ids=ids)])
            reply = await rpc.ALLOCATE.call(socket, request, timeout_s=None)
            if self._options[resource].pre_start_required:
                await rpc.PRE_START.call(socket, pb.DeviceIds(ids=ids), timeout_s=30)
        except grpc.aio.AioRpcError as error:
            raise _RejectedError(f"rpc error: {error.details()}") from None
        return ids, reply.container_responses[0]


def _running(pod: Pod) -> dict[str, Any]:
    """As if every container had started, and every init container had done its work."""
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    statuses: dict[str, list[dict[str, Any]]] = {"initContainerStatuses": [], "containerStatuses": []}
    for container, role in pod.containers():
        state = {"terminated": {"exitCode": 0}} if role is Role.INIT else {"running": {"startedAt": now}}
        status = {"name": container.name, "image": container.image, "ready": True, "state": state}
        statuses["containerStatuses" if role is Role.APP else "initContainerStatuses"].append(status)
    kinds = "Initialized", "ContainersReady", "Ready"
    conditions = [{"type": kind, "status": "True", "lastTransitionTime": now} for kind in kinds]
    return {"phase": "Running", "startTime": now, "conditions": conditions, **statuses}
