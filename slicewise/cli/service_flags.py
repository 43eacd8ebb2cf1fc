"""The services' flags."""

from argparse import ArgumentParser
from pathlib import Path

from protocol.policy import Affinity, CardRule, NodePolicy
from protocol.text import INT32_MAX, comma_list, parse_bool, parse_count, parse_duration_s
from slicewise.config import flags
from slicewise.config.flags import Flags, between, inert, one_of, option, some_of
from vendors.cambricon import modes as mlu
from vendors.nvidia.family import CORE_POLICIES, LIST_STRATEGIES, NvidiaSettings
from vendors.nvidia.sharing import MAX_MPS_CLIENTS, MODES, SHARED_MODE

_INERT = "accepted for HAMi's sake, with a warning that they have no effect"


def scheduler(parser: ArgumentParser) -> None:
    _service(parser, "--device-config-file", env="")
    _listeners(parser.add_argument_group("listeners"))
    _admission(parser.add_argument_group("admission"))
    _sharing(parser.add_argument_group("the cards of an autoscaler's template node"))

    group = parser.add_argument_group("placement")
    option(group, "--scheduler-name", str, "hami-scheduler", "given to pods that ask for devices", shape="NAME")
    option(group, "--node-scheduler-policy", one_of(*NodePolicy), "binpack", ", ".join(NodePolicy))
    option(group, "--gpu-scheduler-policy", some_of(*CardRule), "spread", f"a comma list of {', '.join(CardRule)}")
    option(group, "--device-affinity", one_of(*Affinity), "preferred", f"for close cards: {', '.join(Affinity)}")
    text = "we place nothing while HAMi's scheduler runs in one of these, or in our own"
    option(group, "--hami-namespaces", flags.namespaces, "kube-system,hami-system,hami", text, shape="LIST")
    option(group, "--preemption", parse_bool, "false", "evict pods of lower priority to make room on the cards")
    text = "namespaces, or *, whose pods may resize their shares"
    option(group, "--resize-namespaces", flags.namespaces, "", text, shape="LIST")
    option(group, "--node-label-selector", flags.labels, "", "use only these nodes", shape="KEY=VALUE,...")
    option(
        group, "--node-lock-timeout", parse_duration_s, "5m", "take over a lock this old", env="HAMI_NODELOCK_EXPIRE"
    )
    option(group, "--node-lock-retry-timeout", parse_duration_s, "28s", "the longest that a bind queues")
    option(group, "--handshake-timeout", parse_duration_s, "50s", "a plugin that is silent this long is down")
    accounting_flags(group)

    group = parser.add_argument_group("leadership")
    option(group, "--leader-elect", parse_bool, "false", "place pods only while our kube-scheduler holds its Lease")
    option(group, "--leader-elect-resource-name", flags.object_name, None, "the Lease; else the scheduler's name")
    option(
        group,
        "--leader-elect-resource-namespace",
        flags.object_name,
        "kube-system",
        "its namespace",
        env="POD_NAMESPACE",
    )
    option(group, "--leader-elect-identity", str, None, "our kube-scheduler's host name; else our own")
    option(
        group, "--kube-scheduler-config", Path, None, "kube-scheduler's configuration, to hand over once we are ready"
    )
    option(group, "--kube-scheduler-pipe", Path, None, "the named pipe from which it reads that")

    group = parser.add_argument_group(_INERT)
    inert(group, "--profiling", parse_bool, "there is no profiling route", False)
    for name in ("--kube-qps", "--kube-burst"):
        inert(group, name, str, "requests are limited to 64 at a time, not by rate")


def device_plugin(parser: ArgumentParser) -> None:
    _service(parser, "--device-config-file --config-file", env="CONFIG_FILE")
    option(parser, "--node-config-file", Path, "/config/config.json", "HAMi's per-node config, if it exists")
    option(parser, "--node-name", flags.object_name, None, "this node", env="NODE_NAME", shape="NAME")
    option(parser, "--emulate", str, None, "COUNTxMODEL, such as 2xA100-40GB, or a layout file", shape="CARDS")
    option(parser, "--kubelet-dir", Path, "/var/lib/kubelet", "the kubelet's root folder")
    option(parser, "--kubelet-socket", Path, None, "where plugins register, if not there", env="KUBELET_SOCKET")
    option(parser, "--pod-resources-dir", Path, None, "the kubelet's; else `pod-resources` in --kubelet-dir")
    option(parser, "--state-dir", Path, None, "for the checkpoint; else `slicewise` in --kubelet-dir")
    for kind in ("labels", "annotations"):
        text = f"the pod {kind} to keep in the checkpoint, and to report"
        option(parser, f"--checkpoint-{kind}", comma_list, "", text, shape="KEY,...")
    option(parser, "--metrics-bind-address", flags.address, ":9394", "the monitor's metrics")
    option(parser, "--legacy-metrics", parse_bool, "false", "export HAMi's older metric names too")
    _limits(parser.add_argument_group("limits"))

    group = parser.add_argument_group("modes")
    text = f"how cards are shared: {', '.join(MODES)}; for MLUs, {', '.join(mlu.MODES)}"
    option(group, "--mode -mode", one_of(*MODES, *mlu.MODES), SHARED_MODE, text)
    option(group, "--operating-mode", one_of(*MODES, *mlu.MODES), None, "HAMi's name for --mode, which wins over it")
    text = "single or mixed: serve the MIG instances that exist, on cards that are not in mode mig"
    option(group, "--mig-strategy", one_of("none", "single", "mixed"), "none", text, env="MIG_STRATEGY")
    text = "on cards in mode mig, destroy the idle instances that another plugin left"
    option(group, "--destroy-foreign-mig", parse_bool, "false", text)
    option(group, "--card-modes", flags.choices_by_key(*MODES), "", "for single cards", shape="INDEX_OR_UUID=MODE,...")
    option(group, "--mps-dir", Path, None, "shared with `slicewise mps-daemon`; else `mps` in --state-dir")
    option(group, "--mps-shm-dir", Path, "/dev/shm/slicewise-mps", "the host's folder that is its /dev/shm")
    text = f"also serve so many {NvidiaSettings.fraction_resource} of each card"
    option(group, "--vgpu", between(1, MAX_MPS_CLIENTS), None, text, shape="N")

    group = parser.add_argument_group("cards")
    _sharing(group)
    text = "json; or text, for HAMi's scheduler up to v2.7"
    option(group, "--register-format", one_of("json", "text"), "json", text)
    text = "where HAMi's plugin kept its containers' files; else vgpu/containers in --hook-path"
    option(group, "--hami-containers-dir", Path, None, text)
    option(
        group,
        "--filter-devices",
        comma_list,
        "",
        "UUIDs and indexes of cards, and names of NICs, to leave alone",
        shape="LIST",
    )
    text = "MiB of a card whose memory NVML cannot report; 0 leaves it out"
    option(group, "--preconfigured-device-memory", between(0, 999_999), "0", text, shape="N")
    text = "MiB of each card to leave unregistered, besides what the driver keeps"
    option(group, "--memory-margin", between(0, 999_999), "0", text, shape="N")
    option(group, "--nvidia-driver-root", Path, "/", "the driver's root on the host", env="NVIDIA_DRIVER_ROOT")
    _mounted_driver_root(group)
    option(
        group, "--dev-root", Path, None, "the host's folder above dev/; else the driver's root", env="NVIDIA_DEV_ROOT"
    )
    _handover(parser.add_argument_group("what a container gets"))
    _topology(parser.add_argument_group("topology"))
    _mlus(parser.add_argument_group("Cambricon MLUs"))

    group = parser.add_argument_group(_INERT)
    inert(group, "--fail-on-init-error", parse_bool, "we wait for the driver", False, env="FAIL_ON_INIT_ERROR")
    discovery = one_of("auto", "nvml", "tegra")
    inert(
        group,
        "--device-discovery-strategy",
        discovery,
        "only NVML is used",
        "auto",
        "nvml",
        env="DEVICE_DISCOVERY_STRATEGY",
    )
    inert(group, "--imex-channel-ids", str, "IMEX is not supported", "", env="IMEX_CHANNEL_IDS")
    inert(group, "--imex-required", parse_bool, "IMEX is not supported", False, env="IMEX_REQUIRED")


def _mlus(group: Flags) -> None:
    text = f"for mode topology-aware: {', '.join(mlu.LINK_POLICIES)}"
    option(group, "--mlulink-policy", one_of(*mlu.LINK_POLICIES), mlu.BEST_EFFORT, text)
    text = "shares of a card in modes env-share and sriov"
    option(group, "--virtualization-num", between(1, 500), "1", text, env="VIRTUALIZATION_NUM", shape="N")
    option(group, "--disable-health-check", parse_bool, "false", "the same as DP_DISABLE_HEALTHCHECKS=all")
    option(group, "--enable-console", parse_bool, "false", "also pass each card's UART console")
    option(group, "--enable-device-type", parse_bool, "false", "name the resource after the model")
    option(group, "--cnmon-path", flags.host_file_or_blank, "", "mount the host's cnmon from here", shape="PATH")


def _topology(group: Flags) -> None:
    option(group, "--enable-numa-topology", parse_bool, "false", "tell the kubelet each device's NUMA node")
    text = "name the chosen cards to the kubelet, as --enable-numa-topology does too"
    option(group, "--enable-get-preferred-allocation", parse_bool, "false", text)
    text = "when the kubelet picks another NUMA node: none, preferred (warn) or required (fail the pod)"
    option(group, "--numa-alignment", one_of(*Affinity), "preferred", text)
    option(
        group,
        "--enable-topology-score",
        parse_bool,
        "true",
        "also write HAMi's link scores",
        env="ENABLE_TOPOLOGY_SCORE",
    )
    option(group, "--rdma", parse_bool, "false", "also hand out the node's RDMA NICs")
    option(group, "--sysfs-root", Path, "/sys", "where sysfs is mounted")


def mps_daemon(parser: ArgumentParser) -> None:
    option(parser, "--mps-dir", Path, "/var/lib/kubelet/slicewise/mps", "shared with the node agent")
    option(parser, "--shm-dir", Path, None, "where the agent's --mps-shm-dir is mounted, to open it to all users")
    option(parser, "--multi-user", parse_bool, "false", "serve clients of different users at once, if the driver can")
    _mounted_driver_root(parser)


def _mounted_driver_root(group: Flags) -> None:
    text = "where the driver's root is mounted, if it is"
    option(group, "--driver-root-ctr-path", Path, "/driver-root", text, env="DRIVER_ROOT_CTR_PATH")


def _limits(group: Flags) -> None:
    option(
        group, "--limiter-dir", Path, None, "for containers' files, at the same path on the host; else in --state-dir"
    )
    option(group, "--observe-only", parse_bool, "false", "count what would be refused or delayed, and let it pass")
    option(group, "--gpu-core-policy", one_of(*CORE_POLICIES), "default", ", ".join(CORE_POLICIES))
    option(group, "--disable-core-limit", parse_bool, "false", "the same as --gpu-core-policy=disable")
    text = "namespaces, or *, whose pods may switch their limits off"
    option(group, "--opt-out-namespaces", flags.namespaces, "", text, shape="LIST")
    option(group, "--cgroup-limits", parse_bool, "true", "also set the driver's own limits, if it has them")
    option(group, "--cgroup-root", Path, "/sys/fs/cgroup", "where the host's cgroups are mounted")


def connection_flags(parser: Flags) -> None:
    option(parser, "--kubeconfig", str, None, "else $KUBECONFIG, ~/.kube/config or the pod's account", shape="FILE")
    option(parser, "--context", str, None, "of the kubeconfig; else its current one", shape="NAME")
    option(parser, "--kube-timeout", parse_duration_s, "10s", "for one request to the API server")


def cluster_flags(parser: Flags) -> None:
    connection_flags(parser)
    option(parser, "--resource-name", flags.resource_name, NvidiaSettings.count_resource, "the number of cards")
    text = "AWS's shares of a card; blank leaves them to another plugin"
    option(parser, "--resource-vgpu", flags.resource_name_or_blank, NvidiaSettings.fraction_resource, text)
    option(parser, "--serve-mig-names", parse_bool, "true", "false leaves nvidia.com/mig-* to another plugin")
    option(parser, "--cambricon-mlu-memory", flags.resource_name, mlu.VMEMORY, "an sMLU instance's memory")
    option(parser, "--cambricon-mlu-cores", flags.resource_name, mlu.VCORE, "an sMLU instance's compute")


def _service(parser: Flags, config_flags: str, *, env: str) -> None:
    cluster_flags(parser)
    option(parser, config_flags, Path, None, "HAMi's device config; flags win over it", env=env)
    option(parser, "--debug", parse_bool, "false", "log more")
    option(parser, "-v --v", flags.verbosity, "0", "5 or more is the same as --debug", shape="N")


def accounting_flags(group: Flags) -> None:
    option(group, "--release-init-early", parse_bool, "false", "free init containers' room once they have succeeded")
    option(group, "--subtract-foreign-memory", parse_bool, "false", "count memory held outside our pods as taken")


def _sharing(group: Flags) -> None:
    option(group, "--device-split-count", between(1, 500), "10", "the most containers on a card", shape="N")
    option(group, "--device-memory-scaling", flags.scaling, "1", "registered memory is physical times this")
    option(group, "--device-cores-scaling", flags.scaling, "1", "registered cores are 100 times this")


def _listeners(group: Flags) -> None:
    option(group, "--http_bind", flags.address, "127.0.0.1:8080", "the extender and the webhook")
    option(group, "--webhook-bind", flags.address, None, "move the webhook to its own listener")
    option(group, "--trial-bind", flags.address, None, "also answer an autoscaler's trials here, and nothing else")
    option(group, "--metrics-bind-address", flags.address, ":9395", "metrics and probes")
    option(group, "--legacy-metrics", parse_bool, "false", "export HAMi's older metric names too")
    option(group, "--cert_file", Path, None, "serve all but the metrics over TLS")
    option(group, "--key_file", Path, None, "the key of --cert_file")
    text = "make the webhook's certificate, and keep it in this existing Secret"
    option(group, "--webhook-secret", flags.namespaced_name, None, text, shape="NAMESPACE/NAME")
    text = "the MutatingWebhookConfiguration whose CA bundle to set, or with --cert_file to check"
    option(group, "--webhook-configuration", flags.object_name, None, text, shape="NAME")


def _admission(group: Flags) -> None:
    option(group, "--force-overwrite-default-scheduler", parse_bool, "true", "take over default-scheduler's GPU pods")
    option(group, "--allow-privileged", parse_bool, "false", "admit GPU pods that have a privileged container")
    text = "namespaces, or *, in which such pods are admitted all the same"
    option(group, "--allow-privileged-namespaces", flags.namespaces, "", text, shape="LIST")
    option(group, "--overwrite-env", parse_bool, "false", "hide the cards from containers that ask for none")
    option(group, "--gpu-core-policy", one_of(*CORE_POLICIES), "default", ", ".join(CORE_POLICIES))
    option(group, "--runtime-class-name", str, "", "given to GPU pods that have none", shape="NAME")
    requests_flags(group)


def requests_flags(group: Flags) -> None:
    option(group, "--default-mem", between(0, 999_999), "0", "MiB when a container names none; 0 is all", shape="N")
    option(group, "--default-cores", between(0, 100), "0", "cores when a container names only memory", shape="N")
    option(group, "--default-gpu", parse_count, "1", "cards when a container names only memory or cores", shape="N")
    option(group, "--memory-factor", between(1, INT32_MAX), "1", "MiB per unit of the memory resource", shape="N")
    option(group, "--resource-mem", flags.resource_name, NvidiaSettings.memory_resource, "MiB of each card")
    option(group, "--resource-mem-percentage", flags.resource_name, NvidiaSettings.percentage_resource, "memory share")
    option(group, "--resource-cores", flags.resource_name, NvidiaSettings.cores_resource, "compute share")
    option(group, "--resource-priority", flags.resource_name, NvidiaSettings.priority_resource, "0 is high, 1 is low")
    text = "more names for a count resource"
    option(group, "--resource-aliases", flags.aliases, "", text, shape="ALIAS=RESOURCE,...")
    option(
        group, "--cambricon-mlu-name", flags.resource_name, mlu.VIRTUAL_COUNT, "one more name for the number of MLUs"
    )
    text = "how much of Katalyst's gpu_memory a card has"
    option(group, "--gpu-memory-allocatable-per-gpu", between(1, 999_999), "100", text, shape="N")


def _handover(group: Flags) -> None:
    text = f"a comma list of {', '.join(LIST_STRATEGIES)}; auto stands alone, for CDI where that is known to work"
    option(group, "--device-list-strategy", some_of(*LIST_STRATEGIES), "envvar", text, env="DEVICE_LIST_STRATEGY")
    option(group, "--device-id-strategy", one_of("uuid", "index"), "uuid", "uuid or index", env="DEVICE_ID_STRATEGY")
    option(group, "--pass-device-specs", parse_bool, "false", "also pass the device nodes", env="PASS_DEVICE_SPECS")
    option(group, "--cdi-annotation-prefix", str, "cdi.k8s.io/", "for cdi-annotations", env="CDI_ANNOTATION_PREFIX")
    option(group, "--cdi-dir", Path, "/var/run/cdi", "where the CDI spec goes")
    option(group, "--runtime-socket", Path, None, "containerd's, to ask whether it has CDI on")
    option(group, "--assume-cdi", parse_bool, "false", "use CDI even where the runtime seems to ignore it")
    option(group, "--host-root", Path, None, "where the host's / is mounted, if the driver's root is another")
    text = "the toolkit's nvidia-cdi-hook or nvidia-ctk on the host"
    option(group, "--nvidia-cdi-hook-path", str, "/usr/bin/nvidia-cdi-hook", text, env="NVIDIA_CDI_HOOK_PATH")
    option(group, "--libcuda-log-level", between(0, 4), "1", "LIBCUDA_LOG_LEVEL for containers", shape="N")
    option(
        group,
        "--hook-path",
        flags.container_folder,
        "/usr/local",
        "the folder above vgpu/ in containers",
        env="HOOK_PATH",
        shape="PATH",
    )
    for feature in ("GDRCOPY", "GDS", "MOFED"):
        option(
            group,
            f"--{feature.lower()}-enabled",
            parse_bool,
            "false",
            f"set NVIDIA_{feature}",
            env=f"{feature}_ENABLED",
        )
