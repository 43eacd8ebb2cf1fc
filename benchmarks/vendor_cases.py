"""Random nodes and pods for each of HAMi's other back ends, written from their contracts and not from our code."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

Json = dict[str, Any]


@dataclass
class Site:
    """One node, and how to ask for its devices."""

    capacity: Mapping[str, int]
    limits: Callable[[], Mapping[str, object]]
    ids: Sequence[str]
    id_selectors: Sequence[str] = ()
    """Each pair is `use` and `nouse`."""
    annotations: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    pod_annotations: Callable[[], Mapping[str, object]] = dict


def _entries(chance: Random, name: str, cards: int, **fields: object) -> list[Json]:
    return [
        {"id": f"{name}-d{index}", "index": index, "health": chance.random() > 0.08, **fields} for index in range(cards)
    ]


def _as_text(entries: Sequence[Json], *, long: bool) -> str:
    pattern = "{id},{count},{devmem},{devcore},{type},0,{health}" + (",{index},hami:" if long else ":")
    return "".join(pattern.format_map(entry | {"health": str(entry["health"]).lower()}) for entry in entries)


def _picks(chance: Random, choices: Mapping[str, Sequence[object]]) -> Callable[[], Mapping[str, object]]:
    """None leaves the key out."""
    return lambda: {key: value for key, values in choices.items() if (value := chance.choice(values)) is not None}


def _registered(entries: Sequence[Json], resource: str, register: Mapping[str, str], **more: Any) -> Site:
    capacity = {resource: sum(entry["count"] for entry in entries)}
    return Site(capacity, ids=[entry["id"] for entry in entries], annotations=register, **more)


def ascend(chance: Random, name: str) -> Site:
    chips = {"910A": 32768, "910B2": 65536, "910B3": 65536, "910B4-1": 65536, "910B4": 32768, "310P": 21527}
    chip, memory = chance.choice([*chips.items(), ("910C", 65536), ("910C", 65536)])
    word, is_soft = f"Ascend{chip}", chance.random() < 0.4
    cores = 100 if is_soft else 20
    entries = _entries(chance, name, chance.choice([2, 4, 8]), count=4, devmem=memory, devcore=cores, type=word)
    if chip != "310P" and chance.random() < 0.7:
        entries = [entry | {"custominfo": {"NetworkID": entry["index"] // 4}} for entry in entries]
    resource = f"huawei.com/{word}"
    choices: dict[str, Sequence[object]] = {
        resource: [1] * 10 + [2, 2, 3, 4],
        f"{resource}-memory": [None, None, 0, 2000, 3072, 8000, 8192, 16384, 17000, 24000, memory, 70000],
        f"{resource}-core": [None] * (4 if is_soft else 30) + [0, 30, 50, 100],
    }
    return _registered(
        entries,
        resource,
        {f"hami.io/node-register-{word}": json.dumps(entries), "hami-vnpu-core": str(is_soft).lower()},
        limits=_picks(chance, choices),
        id_selectors=[f"hami.io/use-{word}-uuid", f"hami.io/no-use-{word}-uuid"],
        pod_annotations=_picks(chance, {"huawei.com/vnpu-mode": ["hami-core"] * (9 if is_soft else 1) + [None] * 4}),
    )


def _shares(
    chance: Random, count: str, memory: str, cores: str, unit_mib: int = 1
) -> Callable[[], Mapping[str, object]]:
    sizes = [None, *(mib // unit_mib for mib in (0, 1024, 2048, 4096, 8192, 16384, 40960))]
    return _picks(
        chance, {count: [1, 1, 1, 1, 2, 3], memory: sizes, cores: [None, 0, 1, 10, 10, 25, 25, 33, 50, 100] * 3 + [120]}
    )


def hygon(chance: Random, name: str) -> Site:
    entries = _entries(chance, name, chance.choice([1, 2, 4]), count=4, devmem=32768, devcore=100)
    entries = [entry | {"type": chance.choice(["DCU-K100_AI", "DCU-Z100L"])} for entry in entries]
    types = [None] * 8 + ["k100", "Z100,K500"]
    return _registered(
        entries,
        "hygon.com/dcunum",
        {"hami.io/node-dcu-register": _as_text(entries, long=chance.random() < 0.5)},
        limits=_shares(chance, "hygon.com/dcunum", "hygon.com/dcumem", "hygon.com/dcucores"),
        id_selectors=["hygon.com/use-gpuuuid", "hygon.com/nouse-gpuuuid"],
        pod_annotations=_picks(chance, {"hygon.com/use-dcutype": types, "hygon.com/nouse-dcutype": types}),
    )


def amd(chance: Random, name: str) -> Site:
    model, units = chance.choice([("AMD_Instinct_MI300X", 304), ("AMD Instinct MI210", 104), ("AMD Radeon", 48)])
    entries = _entries(chance, name, chance.choice([1, 2, 4]), count=10, devmem=49152, devcore=units, type=model)
    types = [None] * 10 + ["mi300", "Instinct"]
    return _registered(
        entries,
        "amd.com/gpu",
        {"hami.io/node-amd-register": json.dumps(entries)},
        limits=_shares(chance, "amd.com/gpu", "amd.com/gpumem", "amd.com/gpucores"),
        id_selectors=["amd.com/use-gpu-uuid", "amd.com/nouse-gpu-uuid"],
        pod_annotations=_picks(chance, {"amd.com/use-gputype": types, "amd.com/nouse-gputype": types}),
    )


def iluvatar(chance: Random, name: str) -> Site:
    word = chance.choice(["MR-V100", "MR-V50", "BI-V150", "BI-V100"])
    entries = _entries(chance, name, chance.choice([1, 2, 4]), count=10, devmem=32768, devcore=100, type=word)
    stem = f"iluvatar.ai/{word}"
    return _registered(
        entries,
        f"{stem}-vgpu",
        {f"hami.io/node-{word}-register": _as_text(entries, long=chance.random() < 0.5)},
        limits=_shares(chance, f"{stem}-vgpu", f"{stem}.vMem", f"{stem}.vCore", unit_mib=256),
        id_selectors=[f"hami.io/use-{word}-uuid", f"hami.io/no-use-{word}-uuid"],
    )


def mthreads(chance: Random, name: str) -> Site:
    cards = chance.choice([1, 2, 4, 8])
    count, memory, cores = "mthreads.com/vgpu", "mthreads.com/sgpu-memory", "mthreads.com/sgpu-core"
    choices: dict[str, Sequence[object]] = {
        count: [1] * 10 + [0, 2, 3],
        memory: [None, 2, 4, 8, 16, 32, 32, 48, 64, 96],
        cores: [None, 1, 2, 4, 4, 8, 8, 16] * 3 + [20],
    }
    return Site(
        {memory: 96 * cards, cores: 16 * cards},
        _picks(chance, choices),
        [f"{name}-mthreads-{index}" for index in range(cards)],
        ["mthreads.ai/use-gpuuuid", "mthreads.ai/nouse-gpuuuid"],
    )


def _whole(chance: Random, resource: str, cards: int, counts: Sequence[int], stem: str, *selectors: str) -> Site:
    return Site({resource: cards}, _picks(chance, {resource: counts}), [f"{stem}-{i}" for i in range(cards)], selectors)


def metax_gpu(chance: Random, name: str) -> Site:
    return _whole(chance, "metax-tech.com/gpu", chance.choice([4, 8, 16]), [1, 1, 2, 4], name)


def metax_sgpu(chance: Random, name: str) -> Site:
    size = {"totalDevCount": 16, "totalCompute": 100, "totalVRam": 65536}
    cards = [
        {"uuid": f"{name}-d{index}", **size, "healthy": chance.random() > 0.08, "linkZone": chance.choice([0, 1, 1, 2])}
        for index in range(chance.choice([1, 2, 4, 8]))
    ]
    choices: dict[str, Sequence[object]] = {
        "metax-tech.com/sgpu": [1] * 8 + [2, 4],
        "metax-tech.com/vmemory": [None, 4, 4, 8, 16, "2048Mi", "12Gi", 70],
        "metax-tech.com/vcore": [None, 0, 10, 20, 30, 50, 50, 100] * 3 + [120],
    }
    annotations: dict[str, Sequence[object]] = {
        "metax-tech.com/sgpu-qos-policy": [None] * 8 + ["best-effort", "fixed-share", "burst-share"] * 2 + ["other"],
        "metax-tech.com/sgpu-app-class": [None] * chance.choice([2, 30]) + ["online", "offline"] * 4 + ["other"],
    }
    return Site(
        {"metax-tech.com/sgpu": 16 * len(cards)},
        _picks(chance, choices),
        [str(card["uuid"]) for card in cards],
        ["metax-tech.com/use-gpuuuid", "metax-tech.com/nouse-gpuuuid"],
        {"metax-tech.com/node-gpu-devices": json.dumps(cards)},
        pod_annotations=_picks(chance, annotations),
    )


def enflame_gcu(chance: Random, name: str) -> Site:
    return _whole(chance, "enflame.com/gcu", chance.choice([4, 8, 16]), [1, 1, 2, 4], name)


def enflame_drs(chance: Random, name: str) -> Site:
    indexes = sorted(chance.sample(range(6), chance.choice([1, 2, 4])))
    cards = [{"index": str(index), "minor": str(index + 1), "capacity": chance.choice([6, "6"])} for index in indexes]
    register = {"devices": cards, "profiles": {"1g.6gb": "0", "3g.20gb": "1", "6g.40gb": "2"}}
    by_size = _picks(chance, {"enflame.com/drs-gcu": [1, 1, 1, 3, 3, 6, 2, 0]})
    by_need = _picks(
        chance,
        {
            "enflame.com/gcu-memory": [4, 6, 20, 41, 80, 81, 6144, 20480],
            "enflame.com/gcu-core": [None, 10, 18, 40, 101],
        },
    )
    return Site(
        {"enflame.com/drs-gcu": 6 * len(cards)},
        lambda: chance.choice([by_size, by_need])(),
        [f"{name}-enflame-drs-{index}" for index in indexes],
        ["enflame.com/use-gpuuuid", "enflame.com/nouse-gpuuuid"],
        {"enflame.com/gcu-drs-capacity": json.dumps(register)},
    )


_XPU_SELECTORS = ("hami.io/use-xpu-uuid", "hami.io/no-use-xpu-uuid", "baidu.com/use-gpuuuid", "baidu.com/nouse-gpuuuid")
_XPU_COUNTS = (1, 1, 1, 1, 1, 2, 2, 2, 3, 4, 4, 8)


def kunlun_xpu(chance: Random, name: str) -> Site:
    return _whole(chance, "kunlunxin.com/xpu", 8, _XPU_COUNTS, f"{name}-kunlun", *_XPU_SELECTORS)


def kunlun_vxpu(chance: Random, name: str) -> Site:
    entries = _entries(chance, name, 8, count=4, devmem=98304, devcore=100, type="XPU")
    sizes = [None, 1000, 24576, 24576, 30000, 49152, 60000, 100000]
    limits = _picks(chance, {"kunlunxin.com/vxpu": _XPU_COUNTS, "kunlunxin.com/vxpu-memory": sizes})
    register = {"hami.io/node-register-xpu": json.dumps(entries)}
    return _registered(entries, "kunlunxin.com/vxpu", register, limits=limits, id_selectors=_XPU_SELECTORS)


def neuron(chance: Random, name: str) -> Site:
    instance, count = chance.choice([("inf2.24xlarge", 6), ("inf2.48xlarge", 12), ("trn1.32xlarge", 16)])
    devices = _picks(chance, {"aws.amazon.com/neuron": [0, 1, 1, 1, 2, 3, 4, 8]})
    cores = _picks(chance, {"aws.amazon.com/neuroncore": [1, 1, 1, 1, 2, 2, 3, 4, 8]})
    return Site(
        {"aws.amazon.com/neuron": count, "aws.amazon.com/neuroncore": 2 * count},
        lambda: chance.choice([devices, cores])(),
        [f"{name}-AWSNeuron-{index}" for index in range(count)],
        ["aws.amazon.com/use-neuron-uuid", "aws.amazon.com/nouse-neuron-uuid"],
        labels={"node.kubernetes.io/instance-type": instance},
    )


def _by_count(chance: Random, entries: Sequence[Json], resource: str, stem: str) -> Site:
    group = resource.partition("/")[0]
    return _registered(
        entries,
        resource,
        {f"hami.io/node-{stem}-register": json.dumps(entries)},
        limits=_picks(chance, {resource: [1, 1, 1, 2, 3]}),
        id_selectors=[f"{group}/use-gpuuuid", f"{group}/nouse-gpuuuid"],
        pod_annotations=_picks(chance, {f"{group}/use-{stem}": [None] * 30 + ["another"]}),
    )


def biren(chance: Random, name: str) -> Site:
    entries = _entries(chance, name, chance.choice([4, 8]), count=chance.choice([1, 2]), type="Biren")
    return _by_count(chance, entries, "birentech.com/gpu", "biren")


def vastai(chance: Random, name: str) -> Site:
    entries = _entries(chance, name, chance.choice([4, 8, 16]), count=1, devmem=8192, type="Vastai")
    if chance.random() < 0.6:
        entries = [each | {"custominfo": {"DeviceStrategy": "die", "AIC": str(each["index"] // 4)}} for each in entries]
    return _by_count(chance, entries, "vastaitech.com/va", "va")


BACK_ENDS = (
    ascend,
    hygon,
    amd,
    iluvatar,
    mthreads,
    metax_gpu,
    metax_sgpu,
    enflame_gcu,
    enflame_drs,
    kunlun_xpu,
    kunlun_vxpu,
    neuron,
    biren,
    vastai,
)


def node_of(site: Site, name: str) -> Json:
    resources = {"cpu": "64", "memory": "1Ti", "pods": "110", **{key: str(n) for key, n in site.capacity.items()}}
    metadata = {"name": name, "annotations": site.annotations, "labels": site.labels}
    return {"metadata": metadata, "status": {"capacity": resources, "allocatable": resources}}


def pod_for(site: Site, chance: Random, name: str) -> Json:
    def container(number: int, *, asks: bool) -> Json:
        limits = {resource: str(value) for resource, value in site.limits().items()} if asks else {}
        resources = {"limits": limits, "requests": dict(limits)} if limits else {}
        return {"name": f"c{number}", "image": "none", "resources": resources}

    inits, apps = chance.choice([("", "D")] * 12 + [("", "DD"), ("", "DD"), ("", "-D"), ("", "D-"), ("D", "D")])
    containers = [container(number, asks=mark == "D") for number, mark in enumerate(inits + apps)]
    annotations = {key: str(value) for key, value in site.pod_annotations().items()}
    if site.id_selectors and chance.random() < 0.25:
        annotations[chance.choice(site.id_selectors)] = ",".join(
            chance.sample(site.ids, chance.randint(1, len(site.ids)))
        )
    if chance.random() < 0.3:
        annotations["hami.io/gpu-scheduler-policy"] = chance.choice(["binpack", "binpack", "mutex"])
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "annotations": annotations},
        "spec": {"initContainers": containers[: len(inits)], "containers": containers[len(inits) :]},
    }
