"""`doctor --try-node`: `slicewise selftest` in an ordinary GPU pod, which also tries all that lies on a pod's way."""

import asyncio
import secrets
import time
from argparse import Namespace
from typing import Any

from kube.api import Api, ApiError, default_namespace, namespaced_path, node_path, pod_path
from protocol.errors import InputError
from slicewise.terminal import printable

Json = dict[str, Any]

_AGENTS = "app.kubernetes.io/name=slicewise,app.kubernetes.io/component=device-plugin"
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


async def try_node(api: Api, args: Namespace) -> int:
    """Raises InputError and ApiError."""
    node = args.try_node
    if await api.find(node_path(node), dict) is None:
        raise InputError(f"there is no node {node}; `slicewise top` lists those with cards")
    agent = await _agent_on(api, node)
    if not agent and not args.image:
        raise InputError(f"no agent of ours runs on node {node}; `slicewise doctor` says why, or give --image")
    namespace = args.namespace or default_namespace(args.kubeconfig, context=args.context)
    if agent and agent["spec"].get("imagePullSecrets") and not args.namespace:
        namespace = agent["metadata"]["namespace"]  # A secret serves only its own namespace.

    name = f"slicewise-selftest-{secrets.token_hex(3)}"
    await api.create(namespaced_path(namespace, "pods"), _pod(name, args, agent["spec"] if agent else {}))
    print(f"pod {namespace}/{name} asks for a whole card of node {node}", flush=True)
    try:
        return await _follow(api, pod_path(namespace, name), timeout_s=args.timeout)
    finally:
        try:
            await api.delete(pod_path(namespace, name), {"gracePeriodSeconds": 1})
        except ApiError as error:
            if error.status != 404:
                print(f"delete pod {namespace}/{name} yourself: {printable(error)}")


async def _agent_on(api: Api, node: str) -> Json | None:
    query = {"labelSelector": _AGENTS, "fieldSelector": f"spec.nodeName={node}"}
    agents: list[Json] = (await api.get("/api/v1/pods", dict, query=query)).get("items") or []
    return agents[0] if agents else None


def _pod(name: str, args: Namespace, agent_spec: Json) -> Json:
    """It passes Pod Security `restricted`. With the agent's tolerations, it can try a node that is still cordoned."""
    container = {
        "name": "selftest",
        "image": args.image or agent_spec["containers"][0]["image"],
        "command": ["slicewise", "selftest"],
        "env": [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility"}],
        "resources": {"limits": {args.resource_name: 1}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    on_the_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [args.try_node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_the_node]}}
    spec = {
        "containers": [container],
        "restartPolicy": "Never",
        "activeDeadlineSeconds": _LONGEST_RUN_S,
        "automountServiceAccountToken": False,
        "affinity": {"nodeAffinity": required},
        "tolerations": agent_spec.get("tolerations", []),
        "imagePullSecrets": agent_spec.get("imagePullSecrets", []),
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    }
    return {"metadata": {"name": name, "labels": {"app.kubernetes.io/name": "slicewise-selftest"}}, "spec": spec}


async def _follow(api: Api, path: str, *, timeout_s: float) -> int:
    deadline, told = time.monotonic() + timeout_s, ""
    while True:
        if (pod := await api.find(path, dict)) is None:
            return _problem("the pod was deleted before it ended", "run this again")
        status = pod.get("status", {})
        states = status["containerStatuses"][0]["state"] if status.get("containerStatuses") else {}
        state = states.get("terminated") or states.get("waiting") or {}
        if cure := _CURES_BY_REASON.get(state.get("reason", "")):
            return _problem(f"the container cannot start: {state.get('message', state['reason'])}", cure)
        if status.get("phase") == "Failed" and status.get("reason"):
            return _problem(f"the kubelet ended the pod: {status.get('message')}", "read the log of the node's agent")
        if "terminated" in states:
            return await _report(api, path, state["exitCode"])

        if (doing := _doing(status, states)) != told:
            print(printable(told := doing), flush=True)
        if time.monotonic() >= deadline:
            cure = "the node needs an idle card that is not in MIG mode; run `slicewise doctor`, or raise --timeout"
            return _problem(f"after {timeout_s:g} s, {doing}", cure)
        await asyncio.sleep(_LOOK_AGAIN_S)


def _doing(status: Json, states: Json) -> str:
    if "running" in states:
        return "the test runs"
    for condition in status.get("conditions", ()):
        if condition["type"] == "PodScheduled":
            return "it starts" if condition["status"] == "True" else f"it waits: {condition.get('message', '')}"
    return "it waits for a scheduler"


async def _report(api: Api, path: str, exit_code: int) -> int:
    try:
        async for line in api.lines(f"{path}/log", {}, timeout_s=30):
            if line:
                print(printable(line.decode(errors="replace")))
    except ApiError as error:
        print(f"its report cannot be read: {printable(error)}")
    if exit_code:
        return _problem(f"the test ended with status {exit_code}", "mend what the report names, or send it to us")
    print("ok       try-node")
    return 0


def _problem(problem: str, cure: str) -> int:
    print(f"PROBLEM  try-node: {printable(problem)}\n         cure: {cure}")
    return 1
