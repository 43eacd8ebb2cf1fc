"""NVIDIA's flags, and the keys that stand for them in HAMi's config files."""

from argparse import ArgumentParser
from pathlib import Path

from protocol.text import INT32_MAX, parse_bool, parse_count
from vendors.common import flags
from vendors.common.flags import INERT_GROUP, Flags, Groups, between, inert, one_of, option, resource_name, some_of
from vendors.common.vendor import Settings
from vendors.nvidia.family import CORE_POLICIES, LIST_STRATEGIES
from vendors.nvidia.settings import NvidiaSettings
from vendors.nvidia.sharing import MAX_MPS_CLIENTS, MODES

FEATURES = ("GDRCOPY", "GDS", "MOFED")

_MIB = between(0, 999_999)


def _name_flags(group: Flags) -> None:
    option(group, "--resource-name", resource_name, NvidiaSettings.count_resource, "the number of cards")
    text = "AWS's shares of a card; blank leaves them to another plugin"
    option(group, "--resource-vgpu", flags.resource_name_or_blank, NvidiaSettings.fraction_resource, text)
    option(group, "--serve-mig-names", parse_bool, "true", "false leaves nvidia.com/mig-* to another plugin")


def _request_flags(group: Flags) -> None:
    option(group, "--default-mem", _MIB, "0", "MiB when a container names none; 0 is all", shape="N")
    option(group, "--default-cores", between(0, 100), "0", "cores when a container names only memory", shape="N")
    option(group, "--default-gpu", parse_count, "1", "cards when a container names only memory or cores", shape="N")
    option(group, "--memory-factor", between(1, INT32_MAX), "1", "MiB per unit of the memory resource", shape="N")
    option(group, "--resource-mem", resource_name, NvidiaSettings.memory_resource, "MiB of each card")
    option(group, "--resource-mem-percentage", resource_name, NvidiaSettings.percentage_resource, "memory share")
    option(group, "--resource-cores", resource_name, NvidiaSettings.cores_resource, "compute share")
    option(group, "--resource-priority", resource_name, NvidiaSettings.priority_resource, "0 is high, 1 is low")
    text = "how much of Katalyst's gpu_memory a card has"
    option(group, "--gpu-memory-allocatable-per-gpu", between(1, 999_999), "100", text, shape="N")


def _scheduler_flags(groups: Groups) -> None:
    admission = groups["admission"]
    option(admission, "--overwrite-env", parse_bool, "false", "hide the cards from containers that ask for none")
    _core_policy(admission)
    option(admission, "--runtime-class-name", str, "", "given to GPU pods that have none", shape="NAME")
    _sharing(groups["the cards of an autoscaler's template node"])


def _node_flags(groups: Groups) -> None:
    _modes(groups["modes"])
    _cards(groups["cards"])
    _limits(groups["limits"])
    _handover(groups["what a container gets"])
    _inert(groups[INERT_GROUP])


def mps_daemon_flags(parser: ArgumentParser) -> None:
    option(parser, "--mps-dir", Path, "/var/lib/kubelet/slicewise/mps", "shared with the node agent")
    option(parser, "--shm-dir", Path, None, "where the agent's --mps-shm-dir is mounted, to open it to all users")
    option(parser, "--multi-user", parse_bool, "false", "serve clients of different users at once, if the driver can")
    flags.mounted_driver_root_flag(parser)


def _core_policy(group: Flags) -> None:
    option(group, "--gpu-core-policy", one_of(*CORE_POLICIES), "default", ", ".join(CORE_POLICIES))


def _sharing(group: Flags) -> None:
    option(group, "--device-split-count", between(1, 500), "10", "the most containers on a card", shape="N")
    option(group, "--device-memory-scaling", flags.scaling, "1", "registered memory is physical times this")
    option(group, "--device-cores-scaling", flags.scaling, "1", "registered cores are 100 times this")


def _modes(group: Flags) -> None:
    text = "single or mixed: serve the MIG instances that exist, on cards that are not in mode mig"
    option(group, "--mig-strategy", one_of("none", "single", "mixed"), "none", text, env="MIG_STRATEGY")
    text = "on cards in mode mig, destroy the idle instances that another plugin left"
    option(group, "--destroy-foreign-mig", parse_bool, "false", text)
    option(group, "--card-modes", flags.choices_by_key(*MODES), "", "for single cards", shape="INDEX_OR_UUID=MODE,...")
    option(group, "--mps-dir", Path, None, "shared with `slicewise mps-daemon`; else `mps` in --state-dir")
    option(group, "--mps-shm-dir", Path, "/dev/shm/slicewise-mps", "the host's folder that is its /dev/shm")
    text = f"also serve so many {NvidiaSettings.fraction_resource} of each card"
    option(group, "--vgpu", between(1, MAX_MPS_CLIENTS), None, text, shape="N")


def _cards(group: Flags) -> None:
    _sharing(group)
    text = "where HAMi's plugin kept its containers' files; else vgpu/containers in --hook-path"
    option(group, "--hami-containers-dir", Path, None, text)
    text = "MiB of a card whose memory NVML cannot report; 0 leaves it out"
    option(group, "--preconfigured-device-memory", _MIB, "0", text, shape="N")
    text = "MiB of each card to leave unregistered, besides what the driver keeps"
    option(group, "--memory-margin", _MIB, "0", text, shape="N")
    text = "the host's folder above dev/; else the driver's root"
    option(group, "--dev-root", Path, None, text, env="NVIDIA_DEV_ROOT")


def _limits(group: Flags) -> None:
    text = "for containers' files, at the same path on the host; else in --state-dir"
    option(group, "--limiter-dir", Path, None, text)
    option(group, "--observe-only", parse_bool, "false", "count what would be refused or delayed, and let it pass")
    _core_policy(group)
    option(group, "--disable-core-limit", parse_bool, "false", "the same as --gpu-core-policy=disable")
    text = "namespaces, or *, whose pods may switch their limits off"
    option(group, "--opt-out-namespaces", flags.namespaces, "", text, shape="LIST")
    option(group, "--cgroup-limits", parse_bool, "true", "also set the driver's own limits, if it has them")
    option(group, "--cgroup-root", Path, "/sys/fs/cgroup", "where the host's cgroups are mounted")


def _handover(group: Flags) -> None:
    text = f"a comma list of {', '.join(LIST_STRATEGIES)}; auto stands alone, for CDI where that is known to work"
    option(group, "--device-list-strategy", some_of(*LIST_STRATEGIES), "envvar", text, env="DEVICE_LIST_STRATEGY")
    option(group, "--device-id-strategy", one_of("uuid", "index"), "uuid", "uuid or index", env="DEVICE_ID_STRATEGY")
    option(group, "--pass-device-specs", parse_bool, "false", "also pass the device nodes", env="PASS_DEVICE_SPECS")
    option(group, "--cdi-annotation-prefix", str, "cdi.k8s.io/", "for cdi-annotations", env="CDI_ANNOTATION_PREFIX")
    option(group, "--cdi-dir", Path, "/var/run/cdi", "where the CDI spec goes")
    option(group, "--assume-cdi", parse_bool, "false", "use CDI even where the runtime seems to ignore it")
    option(group, "--host-root", Path, None, "where the host's / is mounted, if the driver's root is another")
    text = "the toolkit's nvidia-cdi-hook or nvidia-ctk on the host"
    option(group, "--nvidia-cdi-hook-path", str, "/usr/bin/nvidia-cdi-hook", text, env="NVIDIA_CDI_HOOK_PATH")
    option(group, "--libcuda-log-level", between(0, 4), "1", "LIBCUDA_LOG_LEVEL for containers", shape="N")
    text = "the folder above vgpu/ in containers"
    option(group, "--hook-path", flags.container_folder, "/usr/local", text, env="HOOK_PATH", shape="PATH")
    for feature in FEATURES:
        flag = f"--{feature.lower()}-enabled"
        option(group, flag, parse_bool, "false", f"set NVIDIA_{feature}", env=f"{feature}_ENABLED")


def _inert(group: Flags) -> None:
    inert(group, "--fail-on-init-error", parse_bool, "we wait for the driver", False, env="FAIL_ON_INIT_ERROR")
    inert(
        group,
        "--device-discovery-strategy",
        one_of("auto", "nvml", "tegra"),
        "only NVML is used",
        "auto",
        "nvml",
        env="DEVICE_DISCOVERY_STRATEGY",
    )
    inert(group, "--imex-channel-ids", str, "IMEX is not supported", "", env="IMEX_CHANNEL_IDS")
    inert(group, "--imex-required", parse_bool, "IMEX is not supported", False, env="IMEX_REQUIRED")


_KEYS_OF_BOTH_FILES = {
    "deviceSplitCount": "device_split_count",
    "deviceMemoryScaling": "device_memory_scaling",
    "deviceCoreScaling": "device_cores_scaling",
    "preConfiguredDeviceMemory": "preconfigured_device_memory",
    "enableNumaTopology": "enable_numa_topology",
    "libCudaLogLevel": "libcuda_log_level",
    "observeOnly": "observe_only",
    "vgpu": "vgpu",
    "numaAlignment": "numa_alignment",
}

SETTINGS = Settings(
    name_flags=_name_flags,
    request_flags=_request_flags,
    scheduler_flags=_scheduler_flags,
    node_flags=_node_flags,
    modes=MODES,
    modes_help=", ".join(MODES),
    section="nvidia",
    section_keys={
        **_KEYS_OF_BOTH_FILES,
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
    },
    node_keys={**_KEYS_OF_BOTH_FILES, "cardModes": "card_modes", "migStrategy": "mig_strategy"},
    zero_is_unset=frozenset({"device_split_count", "device_memory_scaling", "device_cores_scaling", "memory_factor"}),
)
