"""A cluster's worth of node and pod objects. Each node has 8 cards, and 20 pods that hold half of them."""

import asyncio
import json
import random
import uuid
from collections.abc import Awaitable, Iterable, Iterator
from typing import Any

from kube.api import Api
from protocol import keys
from vendors.nvidia.family import Nvidia

Json = dict[str, Any]

SCHEDULER = "hami-scheduler"
PODS_PER_NODE = 20

_CARD_MIB = 81920
_SHAPES = ((4096, 5), (8192, 10), (16384, 20), (20480, 25), (32768, 40))
"""In MiB and cores. On average a fifth of a card."""
_AT_ONCE = 32


def node_name(number: int) -> str:
    return f"gpu-node-{number:05}"


def _card_id(node: int, card: int) -> str:
    return f"GPU-{uuid.UUID(int=node << 8 | card)}"


def _register(number: int, *, is_ours: bool = False) -> str:
    fixed: Json = {
        "count": 10,
        "devmem": _CARD_MIB,
        "devcore": 100,
        "type": "NVIDIA A100",
        "mode": "hami-core",
        "health": True,
    }
    if is_ours:
        fixed["slicewise"] = {"version": 1, "fault": ""}
    return json.dumps([{"id": _card_id(number, card), "index": card, "numa": card // 4, **fixed} for card in range(8)])


def node(number: int) -> Json:
    size = {"cpu": "128", "memory": "1Ti", "pods": "250", "nvidia.com/gpu": "80"}
    name, annotations = node_name(number), {Nvidia().names.register: _register(number)}
    return {
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}, "annotations": annotations},
        "status": {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def pod(name: str, number: int, *, namespace: str, memory_mib: int = 0, **spec: object) -> Json:
    mib, cores = (memory_mib, 0) if memory_mib else _SHAPES[number % len(_SHAPES)]
    limits = {"nvidia.com/gpu": "1", "nvidia.com/gpumem": str(mib), "nvidia.com/gpucores": str(cores)}
    resources = {"limits": limits, "requests": {**limits, "cpu": str(1 + number % 2), "memory": "8Gi"}}
    container = {"name": "main", "image": "example.com/model:1", "resources": resources}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"schedulerName": SCHEDULER, "containers": [container], **spec},
    }


def held_pods(number: int) -> Iterator[Json]:
    names, rng, free = Nvidia().names, random.Random(number), [100] * 8
    for place in range(PODS_PER_NODE):
        mib, cores = _SHAPES[(shape := rng.randrange(10)) % len(_SHAPES)]
        card = rng.choice([each for each in range(8) if free[each] >= cores + 10])
        free[card] -= max(cores, 10)
        made = pod(f"held-{place}-{number}", shape, namespace="default", nodeName=node_name(number))
        made["metadata"]["annotations"] = {
            keys.ASSIGNED_NODE: node_name(number),
            keys.BIND_PHASE: "success",
            keys.BIND_TIME: str(number),
            names.allocated: f"{_card_id(number, card)},NVIDIA,{mib},{cores}:;",
            names.to_allocate: ";",
        }
        yield made


async def in_parallel(calls: Iterable[Awaitable[object]]) -> None:
    pending = iter(calls)

    async def work() -> None:
        for call in pending:
            await call

    await asyncio.gather(*(work() for _ in range(_AT_ONCE)))


async def grow(api: Api, numbers: range) -> None:
    await in_parallel(api.create("/api/v1/nodes", node(number)) for number in numbers)
    await in_parallel(api.create("/api/v1/namespaces/default/pods", each) for n in numbers for each in held_pods(n))


async def set_plugins(api: Api, numbers: range, *, are_ours: bool) -> None:
    """Nodes begin with HAMi's plugin. Ours has to answer handshakes, so `StandInNodes` must run beside it."""
    names = Nvidia().names
    changes = ((n, {names.register: _register(n, is_ours=are_ours), names.handshake: None}) for n in numbers)
    await in_parallel(api.annotate_node(node_name(number), annotations) for number, annotations in changes)
