"""HAMi's device config and node config. Each key stands for a flag, and its value is checked as that flag's is."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from protocol.errors import InputError, quoted
from slicewise.config.flags import Option
from vendors.common.userfile import read_user_file

_PER_NODE_KEYS = {
    "deviceSplitCount": "device_split_count",
    "deviceMemoryScaling": "device_memory_scaling",
    "deviceCoreScaling": "device_cores_scaling",
    "preConfiguredDeviceMemory": "preconfigured_device_memory",
    "enableNumaTopology": "enable_numa_topology",
    "libCudaLogLevel": "libcuda_log_level",
    "observeOnly": "observe_only",
    "vgpu": "vgpu",
    "rdma": "rdma",
    "numaAlignment": "numa_alignment",
}
_DEVICE_KEYS = {
    **_PER_NODE_KEYS,
    "resourceCountName": "resource_name",
    "resourceMemoryName": "resource_mem",
    "resourceMemoryPercentageName": "resource_mem_percentage",
    "resourceCoreName": "resource_cores",
    "resourcePriorityName": "resource_priority",
    "optOutNamespaces": "opt_out_namespaces",
    "overwriteEnv": "overwrite_env",
    "defaultMemory": "default_mem",
    "defaultCores": "default_cores",
    "defaultGPUNum": "default_gpu",
    "memoryFactor": "memory_factor",
    "gpuCorePolicy": "gpu_core_policy",
    "disableCoreLimit": "disable_core_limit",
    "runtimeClassName": "runtime_class_name",
}
_NODE_KEYS = {
    **_PER_NODE_KEYS,
    "operatingMode": "operating_mode",
    "cardModes": "card_modes",
    "mlulinkPolicy": "mlulink_policy",
    "virtualizationNum": "virtualization_num",
    "migStrategy": "mig_strategy",
    "enableGetPreferredAllocation": "enable_get_preferred_allocation",
}
_MLU_KEYS = {
    "resourceCountName": "cambricon_mlu_name",
    "resourceMemoryName": "cambricon_mlu_memory",
    "resourceCoreName": "cambricon_mlu_cores",
}
_SECTIONS = {"nvidia": _DEVICE_KEYS, "cambricon": _MLU_KEYS}
_ZERO_IS_UNSET = frozenset({"device_split_count", "device_memory_scaling", "device_cores_scaling", "memory_factor"})

_Section = dict[str, Any]


class _Filter(msgspec.Struct, forbid_unknown_fields=True):
    uuid: list[str] = msgspec.field(default_factory=list)
    index: list[int] = msgspec.field(default_factory=list)


class _NodeConfig(msgspec.Struct, forbid_unknown_fields=True):
    nodeconfig: list[_Section] = msgspec.field(default_factory=list)


def apply_device_config(path: Path, args: Namespace, options: Mapping[str, Option]) -> list[str]:
    """A flag that was given wins over the file. Returns warnings, and raises InputError."""
    sections = read_user_file(path, _Section)
    known = {name: sections.pop(name) for name in _SECTIONS if isinstance(sections.get(name), dict)}
    if not known:
        raise InputError(f"{path} has no section `nvidia:` with keys under it, nor `cambricon:`")
    warnings = []
    for name, section in known.items():
        values, more_warnings = _read_section(section, _SECTIONS[name], options, f"{path}: {name}")
        vars(args).update({dest: value for dest, value in values.items() if dest not in args.given})
        warnings += more_warnings
    if sections:
        warnings.append(f"{path}: sections {quoted(', '.join(sections))} have no effect")
    return warnings


def apply_node_config(path: Path, args: Namespace, options: Mapping[str, Option]) -> list[str]:
    """This node's entry wins over flags. Other nodes' entries are not checked, so that one mistake stops one node."""
    warnings = []
    for entry in read_user_file(path, _NodeConfig).nodeconfig:
        if "name" not in entry:
            warnings.append(f"{path}: an entry without `name` has no effect")
        elif entry["name"] == "*":
            warnings.append(f"{path}: the entry for `*` has no effect; put what all nodes share in the device config")
        if str(entry.pop("name", "")).strip().lower() != args.node_name:
            continue
        place = f"{path}: node {args.node_name}"
        try:
            hidden = msgspec.convert(entry.pop("filterdevices", {}), _Filter, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"{place}: filterdevices takes lists `uuid` and `index`: {error}") from None
        values, more_warnings = _read_section(entry, _NODE_KEYS, options, place)
        vars(args).update(values)
        args.filter_devices = (*args.filter_devices, *hidden.uuid, *map(str, hidden.index))
        warnings += more_warnings
    return warnings


def _read_section(
    section: _Section, keys: Mapping[str, str], options: Mapping[str, Option], place: str
) -> tuple[dict[str, object], list[str]]:
    spellings = {key.lower(): key for key in keys}
    values, warnings = {}, []
    for lowered, value in section.items():
        if (key := spellings.get(lowered)) is None:
            warnings.append(f"{place}: key {quoted(lowered)} has no effect")
        elif (dest := keys[key]) in options and value != "" and not (dest in _ZERO_IS_UNSET and value == "0"):
            try:
                values[dest] = options[dest].parse(_as_flag(value))
            except InputError as error:
                raise InputError(f"{place}: {key}: {error}") from None
    return values, warnings


def _as_flag(value: object) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}={item}" for key, item in value.items())
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
