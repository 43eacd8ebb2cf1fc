"""The modes of Cambricon's plugin, the resources under which each is served, and the MLULink policies."""

import re
from typing import NamedTuple

from protocol.devices import MILLI_PER_CORE

FAMILY = "MLU"

DEFAULT, ENV_SHARE, SRIOV, TOPOLOGY_AWARE, MLU_SHARE, DYNAMIC_SMLU = MODES = (
    "default",
    "env-share",
    "sriov",
    "topology-aware",
    "mlu-share",
    "dynamic-smlu",
)
BEST_EFFORT, RESTRICTED, GUARANTEED = LINK_POLICIES = ("best-effort", "restricted", "guaranteed")

COUNT = "cambricon.com/mlu"
OLD_COUNT = "cambricon.com/mlunum"
VIRTUAL_COUNT = "cambricon.com/vmlu"
MEMORY_MIB = "cambricon.com/mlumem"
MEMORY_GIB = "cambricon.com/mlu-mem"
VMEMORY = "cambricon.com/mlu.smlu.vmemory"
VCORE = "cambricon.com/mlu.smlu.vcore"

GIB = 1024
VMEMORY_MIB = 256
ALL_COMPUTE = 100 * MILLI_PER_CORE
SPLIT_PROGRAM = "/usr/bin/smlu-containerd"

SMLU_LOCK = "cambricon.com/dsmlu.lock"
SMLU_PROFILE = "CAMBRICON_DSMLU_PROFILE"
SMLU_INSTANCE = "CAMBRICON_DSMLU_PROFILE_INSTANCE"
SMLU_FLAGS = ("CAMBRICON_DSMLU_ASSIGHED", "CAMBRICON_DSMLU_ASSIGNED")  # Cambricon's spelling, and HAMi's.
SHARE_LOCK = "cambricon.com/mlu-mem.lock"
SHARE_FLAG = "CAMBRICON_MEM_ASSIGHED"
SHARE_TIME = "CAMBRICON_MEM_ASSUME_TIME"
SPLIT_SLOTS = "CAMBRICON_SPLIT_VISIBLE_DEVICES"


_SMLU_RESOURCE = re.compile(r"(cambricon\.com/mlu[^.]*\.smlu)\.(?:vmemory|vcore)")


class SmluNames(NamedTuple):
    """The two resources that size an instance. Cambricon's plugin can put the model in them: `mlu370.smlu.vcore`."""

    memory: str = VMEMORY
    cores: str = VCORE

    def pair_of(self, resource: str) -> "SmluNames | None":
        """These names if the resource is one of them, else those of the model that it names."""
        if resource in self:
            return self
        match = _SMLU_RESOURCE.fullmatch(resource)
        return SmluNames(f"{match[1]}.vmemory", f"{match[1]}.vcore") if match else None


def resource_of_model(model: str) -> str:
    name = model.lower()
    return f"cambricon.com/{name if name == 'mlu270-x5k' else name.partition('-')[0]}"


def has_motherboards(model: str) -> bool:
    return "MLU290" in model or model.endswith("MLU370-M8")


def has_twin_boards(model: str) -> bool:
    return model.endswith("MLU370-X8")


def least_rings(model: str, policy: str, count: int) -> int:
    """How many rings a set of so many cards must have."""
    if has_motherboards(model):
        is_exempt, restricted = count == 1 or count > 8, {2: 2, 4: 4}
    elif has_twin_boards(model):
        is_exempt, restricted = count % 2 == 1 or count > 8, {2: 2}
    else:
        is_exempt, restricted = count % 2 == 1, {}
    if is_exempt or policy not in (RESTRICTED, GUARANTEED):
        return 0
    return restricted.get(count, 1) if policy == RESTRICTED else 1
