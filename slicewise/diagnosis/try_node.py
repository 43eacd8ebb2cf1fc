"""`doctor --try-node`: `slicewise selftest` in an ordinary GPU pod, which also tries all that lies on a pod's way."""

import asyncio
import secrets
import time
from typing import Any

from kube.api import Api, ApiError, namespaced_path, node_path, pod_path
from protocol.errors import InputError
from protocol.objects import Object
from slicewise.diagnosis.finding import Finding
from slicewise.diagnosis.objects import (
    NAME_LABEL,
    PODS,
    ContainerState,
    PodSpec,
    ReleasePod,
    list_of,
    our_component,
    restricted_pod_spec,
)
from slicewise.terminal import printable

_LOOK_AGAIN_S = 0.5
_LONGEST_RUN_S = 600  # Frees the card even if we are killed.
_PULL_CURE = "give an --image that the node can pull, or a namespace that has the pull secret"
_RUNTIME_CURE = "check the node's container runtime and NVIDIA's container toolkit; see docs/concepts/runtimes.md"
_CURES_BY_REASON = {
    "ErrImageNeverPull": _PULL_CURE,
    "ImagePullBackOff": _PULL_CURE,
    "InvalidImageName": _PULL_CURE,
    "CreateContainerConfigError": "give an --image that is built from our Dockerfile",
    "CreateContainerError": _RUNTIME_CURE,
    "RunContainerError": _RUNTIME_CURE,
    "StartError": _RUNTIME_CURE,
}


async def try_node(
    api: Api, node: str, *, resource: str, namespace: str | None, image: str | None, timeout_s: float
) -> Finding | None:
    """Prints its progress and the test's report. Raises InputError and ApiError."""
    if await api.find(node_path(node), Object) is None:
        raise InputError(f"there is no node {node}; `slicewise top` lists those with cards")
    agents = await list_of(api, PODS, ReleasePod, labels=our_component("device-plugin"), fields=f"spec.nodeName={node}")
    if not agents and not image:
        raise InputError(f"no agent of ours runs on node {node}; `slicewise doctor` says why, or give --image")
    agent = agents[0] if agents else ReleasePod()
    if not namespace:  # A pull secret serves only its own namespace.
        namespace = agent.metadata.namespace if agent.spec.image_pull_secrets else api.default_namespace

    name = f"slicewise-selftest-{secrets.token_hex(3)}"
    metadata = {"name": name, "labels": {NAME_LABEL: "slicewise-selftest"}}
    spec = _spec(node, agent.spec, resource=resource, image=image or agent.spec.containers[0].image)
    await api.create(namespaced_path(namespace, "pods"), {"metadata": metadata, "spec": spec})
    print(f"pod {namespace}/{name} asks for a whole card of node {node}", flush=True)
    try:
        return await _follow(api, pod_path(namespace, name), timeout_s=timeout_s)
    finally:
        await _delete(api, namespace, name)


def _spec(node: str, agent: PodSpec, *, resource: str, image: str) -> dict[str, Any]:
    """With the agent's tolerations, it can try a node that is still cordoned."""
    container = {
        "name": "selftest",
        "image": image,
        "command": ["slicewise", "selftest"],
        "env": [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility"}],
        "resources": {"limits": {resource: 1}},
    }
    on_the_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_the_node]}}
    return {
        **restricted_pod_spec(container),
        "restartPolicy": "Never",
        "activeDeadlineSeconds": _LONGEST_RUN_S,
        "automountServiceAccountToken": False,
        "affinity": {"nodeAffinity": required},
        "tolerations": agent.tolerations,
        "imagePullSecrets": agent.image_pull_secrets,
    }


async def _follow(api: Api, path: str, *, timeout_s: float) -> Finding | None:
    deadline = time.monotonic() + timeout_s
    told = ""
    while True:
        pod = await api.find(path, ReleasePod)
        if pod is None:
            return Finding("the pod was deleted before it ended", "run this again")
        if trouble := _why_it_cannot_run(pod):
            return trouble
        if ended := _state(pod).terminated:
            await _print_log(api, path)
            return _judge(ended.exit_code)

        doing = _doing(pod)
        if doing != told:
            print(printable(doing), flush=True)
            told = doing
        if time.monotonic() >= deadline:
            cure = "the node needs an idle card that is not in MIG mode; run `slicewise doctor`, or raise --timeout"
            return Finding(f"after {timeout_s:g} s, {doing}", cure)
        await asyncio.sleep(_LOOK_AGAIN_S)


def _state(pod: ReleasePod) -> ContainerState:
    statuses = pod.status.container_statuses
    return statuses[0].state if statuses else ContainerState()


def _why_it_cannot_run(pod: ReleasePod) -> Finding | None:
    state = _state(pod)
    stop = state.terminated or state.waiting
    if stop and stop.reason in _CURES_BY_REASON:
        return Finding(f"the container cannot start: {stop.message or stop.reason}", _CURES_BY_REASON[stop.reason])
    if pod.status.phase == "Failed" and pod.status.reason:
        return Finding(f"the kubelet ended the pod: {pod.status.message}", "read the log of the node's agent")
    return None


def _doing(pod: ReleasePod) -> str:
    if _state(pod).running is not None:
        return "the test runs"
    for condition in pod.status.conditions:
        if condition.type == "PodScheduled":
            return "it starts" if condition.status == "True" else f"it waits: {condition.message}"
    return "it waits for a scheduler"


async def _print_log(api: Api, path: str) -> None:
    try:
        async for line in api.lines(f"{path}/log", {}, timeout_s=30):
            if line:
                print(printable(line.decode(errors="replace")))
    except ApiError as error:
        print(f"its report cannot be read: {printable(error)}")


def _judge(exit_code: int) -> Finding | None:
    if exit_code == 0:
        return None
    return Finding(f"the test ended with status {exit_code}", "mend what the report names, or send it to us")


async def _delete(api: Api, namespace: str, name: str) -> None:
    try:
        await api.delete(pod_path(namespace, name), {"gracePeriodSeconds": 1})
    except ApiError as error:
        if error.status != 404:
            print(f"delete pod {namespace}/{name} yourself: {printable(error)}")
