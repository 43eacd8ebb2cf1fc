"""Kubernetes objects as JSON, with defaults, so that a test states only what matters to it."""

import json
import uuid
from pathlib import Path

import msgspec

from protocol.objects import Node, Pod

ROOT = Path(__file__).resolve().parent.parent

REGISTER = "hami.io/node-nvidia-register"
HANDSHAKE = "hami.io/node-handshake"
LOCK = "hami.io/mutex.lock"
ALLOCATED = "hami.io/vgpu-devices-allocated"
TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
SLICES = "hami.io/vgpu-mig-allocations"
ASSIGNED_NODE = "hami.io/vgpu-node"
BIND_PHASE = "hami.io/bind-phase"

RESOURCES = {
    "gpu": "nvidia.com/gpu",
    "mem": "nvidia.com/gpumem",
    "percent": "nvidia.com/gpumem-percentage",
    "cores": "nvidia.com/gpucores",
    "priority": "nvidia.com/priority",
    "vgpu": "k8s.amazonaws.com/vgpu",
}


def container(name="main", *, limits=None, then="trap exit TERM; sleep 3600 & wait", **fields):
    """The keys of RESOURCES become limits. Other keywords are the container's fields."""
    limits = {**(limits or {}), **{RESOURCES[key]: str(fields.pop(key)) for key in RESOURCES if key in fields}}
    return {
        "name": name,
        "image": "busybox:1.36",
        "command": ["sh", "-c", f"find /dev | grep gpus/; env; {then}"],
        "resources": {"limits": limits} if limits else {},
        **fields,
    }


def init(name="init", **fields):
    return container(name, then="true", **fields)


def sidecar(name="sidecar", **fields):
    return container(name, restartPolicy="Always", **fields)


def pod(*containers, name="p", inits=(), annotations=None, labels=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": annotations or {}, "labels": labels or {}},
        "spec": {
            "containers": list(containers),
            **({"initContainers": list(inits)} if inits else {}),
            "terminationGracePeriodSeconds": 1,
            **spec,
        },
    }


def share(mem, *, name="p", gpu=1, cores=0, **fields):
    return pod(container(gpu=gpu, mem=mem, cores=cores), name=name, **fields)


def slices(*profiles, **fields):
    return pod(container(limits={f"nvidia.com/mig-{each}": str(profiles.count(each)) for each in profiles}), **fields)


def aws_pod(shares, *, name="p"):
    """As the users of AWS's plugin write it."""
    mounts = [{"name": "nvidia-mps", "mountPath": "/tmp/nvidia-mps"}]
    volumes = [{"name": "nvidia-mps", "hostPath": {"path": "/run/nvidia-mps"}}]
    return pod(container(vgpu=shares, volumeMounts=mounts), name=name, hostIPC=True, volumes=volumes)


def mlu_pod(*, name="p", annotations=None, **limits):
    spellings = {"mlu_mem": "mlu-mem", "vcore": "mlu.smlu.vcore", "vmemory": "mlu.smlu.vmemory"}
    limits = {f"cambricon.com/{spellings.get(key, key)}": str(value) for key, value in limits.items()}
    return pod(container(limits=limits), name=name, annotations=annotations)


def card(card_id="GPU-a", **fields):
    defaults = {"count": 10, "devmem": 24000, "devcore": 100, "type": "NVIDIA A30", "mode": "hami-core", "health": True}
    return {"id": card_id, **defaults, **fields}


def node(*cards, name="n1", annotations=None, allocatable=None, labels=None):
    slots = {"nvidia.com/gpu": str(sum(each["count"] for each in cards))} if cards else {}
    resources = {"cpu": "8", "memory": "64Gi", "pods": "110", **slots, **(allocatable or {})}
    register = {REGISTER: json.dumps([{"index": i, **each} for i, each in enumerate(cards)])} if cards else {}
    return {
        "metadata": {"name": name, "annotations": {**register, **(annotations or {})}, "labels": labels or {}},
        "status": {"capacity": resources, "allocatable": resources},
    }


def as_pod(raw, *, phase="Pending"):
    record = msgspec.convert({**raw, "status": {"phase": phase}}, Pod)
    record.metadata.namespace = record.metadata.namespace or "default"
    record.metadata.uid = record.metadata.uid or f"uid-{record.metadata.name}"
    return record


def as_node(raw):
    return msgspec.convert(raw, Node)


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:6]}"


def member(gang, rank, size, *, labels=None, annotations=None, asks=None, **spec):
    """Of a gang in our own dialect. It asks for a whole card, unless `asks` says what its container wants."""
    labels = {"slicewise.io/gang": gang, **(labels or {})}
    annotations = {"slicewise.io/gang-size": str(size), **(annotations or {})}
    main = container(**({"gpu": 1} if asks is None else asks))
    return pod(main, name=f"{gang}-{rank}", labels=labels, annotations=annotations, **spec)


def gang_of(name, size, **fields):
    return [member(name, rank, size, **fields) for rank in range(size)]
