"""The services' flags. Each vendor adds its own."""

from argparse import ArgumentParser
from pathlib import Path

from protocol.gangs.wishes import read_levels
from protocol.policy import Affinity, CardRule, NodePolicy
from protocol.text import comma_list, parse_bool, parse_duration_s
from slicewise.config.families import vendor_names
from slicewise.config.flags import aliases, label_keys, namespaced_name, verbosity
from vendors.catalog import OPTIONAL_VENDORS, VENDORS
from vendors.common import flags
from vendors.common.flags import INERT_GROUP, Flags, Groups, inert, one_of, option, some_of


def scheduler(parser: ArgumentParser) -> None:
    groups = Groups(parser)
    _service(parser, "--device-config-file", env="")
    _listeners(groups["listeners"])
    _admission(groups["admission"])
    for vendor in VENDORS:
        vendor.settings.scheduler_flags(groups)
    _optional_vendors(groups["the vendors that --vendors turns on"])
    _placement(groups["placement"])
    _leadership(groups["leadership"])

    inert(groups[INERT_GROUP], "--profiling", parse_bool, "there is no profiling route", False)
    for name in ("--kube-qps", "--kube-burst"):
        inert(groups[INERT_GROUP], name, str, "requests are limited to 64 at a time, not by rate")


def device_plugin(parser: ArgumentParser) -> None:
    groups = Groups(parser)
    _service(parser, "--device-config-file --config-file", env="CONFIG_FILE")
    _agent(parser)
    _modes(groups["modes"])
    _cards(groups["cards"])
    text = "containerd's, to ask whether it has CDI on"
    option(groups["what a container gets"], "--runtime-socket", Path, None, text)
    _topology(groups["topology"])
    for vendor in VENDORS:
        vendor.settings.node_flags(groups)


def connection_flags(parser: Flags) -> None:
    option(parser, "--kubeconfig", str, None, "else $KUBECONFIG, ~/.kube/config or the pod's account", shape="FILE")
    option(parser, "--context", str, None, "of the kubeconfig; else its current one", shape="NAME")
    option(parser, "--kube-timeout", parse_duration_s, "10s", "for one request to the API server")


def cluster_flags(parser: Flags) -> None:
    connection_flags(parser)
    name_flags(parser)


def name_flags(parser: Flags) -> None:
    for vendor in VENDORS:
        vendor.settings.name_flags(parser)


def shared_flags(parser: Flags) -> None:
    """Those of the scheduler's that the tools go by."""
    name_flags(parser)
    _admission(parser)
    _optional_vendors(parser)
    _placement(parser)


def requests_flags(group: Flags) -> None:
    for vendor in VENDORS:
        vendor.settings.request_flags(group)
    option(group, "--resource-aliases", aliases, "", "more names for a count resource", shape="ALIAS=RESOURCE,...")
    names = ", ".join(vendor.name for vendor in OPTIONAL_VENDORS if not vendor.is_always_on)
    option(group, "--vendors", vendor_names, "", f"also schedule their devices: all, or {names}", shape="LIST")


def _optional_vendors(group: Flags) -> None:
    for vendor in OPTIONAL_VENDORS:
        vendor.add_flags(group)


def accounting_flags(group: Flags) -> None:
    option(group, "--release-init-early", parse_bool, "false", "free init containers' room once they have succeeded")
    option(group, "--subtract-foreign-memory", parse_bool, "false", "count memory held outside our pods as taken")
    option(group, "--foreign-nodes", parse_bool, "true", "place whole cards on nodes that run the vendor's own plugin")


def _service(parser: Flags, config_flags: str, *, env: str) -> None:
    cluster_flags(parser)
    option(parser, config_flags, Path, None, "HAMi's device config; flags win over it", env=env)
    option(parser, "--debug", parse_bool, "false", "log more")
    option(parser, "-v --v", verbosity, "0", "5 or more is the same as --debug", shape="N")


def _listeners(group: Flags) -> None:
    option(group, "--http_bind", flags.address, "127.0.0.1:8080", "the extender and the webhook")
    option(group, "--webhook-bind", flags.address, None, "move the webhook to its own listener")
    option(group, "--trial-bind", flags.address, None, "also answer an autoscaler's trials here, and nothing else")
    option(group, "--metrics-bind-address", flags.address, ":9395", "metrics and probes")
    option(group, "--legacy-metrics", parse_bool, "false", "export HAMi's older metric names too")
    option(group, "--pod-metrics", parse_bool, "true", "export the series that there is one of for each pod and card")
    option(group, "--cert_file", Path, None, "serve all but the metrics over TLS")
    option(group, "--key_file", Path, None, "the key of --cert_file")
    text = "make the webhook's certificate, and keep it in this existing Secret"
    option(group, "--webhook-secret", namespaced_name, None, text, shape="NAMESPACE/NAME")
    text = "the MutatingWebhookConfiguration whose CA bundle to set, or with --cert_file to check"
    option(group, "--webhook-configuration", flags.object_name, None, text, shape="NAME")


def _admission(group: Flags) -> None:
    option(group, "--force-overwrite-default-scheduler", parse_bool, "true", "take over default-scheduler's GPU pods")
    text = "other schedulers whose pods we take over, such as volcano"
    option(group, "--take-over-schedulers", flags.object_names, "", text, shape="LIST")
    option(group, "--allow-privileged", parse_bool, "false", "admit GPU pods that have a privileged container")
    text = "namespaces, or *, in which such pods are admitted all the same"
    option(group, "--allow-privileged-namespaces", flags.namespaces, "", text, shape="LIST")
    requests_flags(group)


def _placement(group: Flags) -> None:
    option(group, "--scheduler-name", str, "hami-scheduler", "given to pods that ask for devices", shape="NAME")
    option(group, "--node-scheduler-policy", one_of(*NodePolicy), "binpack", ", ".join(NodePolicy))
    option(group, "--gpu-scheduler-policy", some_of(*CardRule), "spread", f"a comma list of {', '.join(CardRule)}")
    option(group, "--device-affinity", one_of(*Affinity), "preferred", f"for close cards: {', '.join(Affinity)}")
    text = "we place nothing while HAMi's scheduler runs in one of these, or in our own"
    option(group, "--hami-namespaces", flags.namespaces, "kube-system,hami-system,hami", text, shape="LIST")
    option(group, "--preemption", parse_bool, "false", "evict pods of lower priority to make room on the cards")
    option(group, "--drain-failed-cards", parse_bool, "false", "evict the pods of a card whose hardware has failed")
    option(group, "--gangs", parse_bool, "true", "start the pods of a gang all together or not at all")
    text = "the node labels of blocks and racks, the widest first"
    option(group, "--gang-levels", read_levels, "", text, shape="LIST")
    text = "evict a gang's survivors once a replacement has had no room for this long; 0s is never"
    option(group, "--gang-mend-timeout", parse_duration_s, "0s", text)
    text = "the ConfigMap whose key queues.yaml gives teams their guarantees and limits"
    option(group, "--queues", namespaced_name, None, text, shape="NAMESPACE/NAME")
    text = "put each node's card memory and cores in its allocatable, for Kueue's topology mode"
    option(group, "--advertise-shares", parse_bool, "false", text)
    option(group, "--dra", parse_bool, "false", "also serve DRA claims, from the same cards and the same ledger")
    option(group, "--defrag", parse_bool, "false", "move pods that have opted in, if that lets a waiting job start")
    option(group, "--defrag-after", parse_duration_s, "2m", "how long the job must have waited")
    text = "for the ConfigMaps of usage; else our own"
    option(group, "--usage-namespace", flags.object_name, None, text, shape="NAME")
    option(group, "--usage-interval", parse_duration_s, "5m", "between their writes; 0s records nothing")
    option(group, "--usage-labels", label_keys, "", "up to 4 labels of pods to keep totals by", shape="KEY,...")
    text = "namespaces, or *, whose pods may resize their shares"
    option(group, "--resize-namespaces", flags.namespaces, "", text, shape="LIST")
    option(group, "--node-label-selector", flags.labels, "", "use only these nodes", shape="KEY=VALUE,...")
    text = "take over a lock this old"
    option(group, "--node-lock-timeout", parse_duration_s, "5m", text, env="HAMI_NODELOCK_EXPIRE")
    option(group, "--node-lock-retry-timeout", parse_duration_s, "28s", "the longest that a bind queues")
    option(group, "--handshake-timeout", parse_duration_s, "50s", "a plugin that is silent this long is down")
    accounting_flags(group)


def _leadership(group: Flags) -> None:
    option(group, "--leader-elect", parse_bool, "false", "place pods only while our kube-scheduler holds its Lease")
    option(group, "--leader-elect-resource-name", flags.object_name, None, "the Lease; else the scheduler's name")
    text = "its namespace"
    option(group, "--leader-elect-resource-namespace", flags.object_name, "kube-system", text, env="POD_NAMESPACE")
    option(group, "--leader-elect-identity", str, None, "our kube-scheduler's host name; else our own")
    text = "kube-scheduler's configuration, to hand over once we are ready"
    option(group, "--kube-scheduler-config", Path, None, text)
    option(group, "--kube-scheduler-pipe", Path, None, "the named pipe from which it reads that")


def _agent(parser: Flags) -> None:
    option(parser, "--node-config-file", Path, "/config/config.json", "HAMi's per-node config, if it exists")
    option(parser, "--node-name", flags.object_name, None, "this node", env="NODE_NAME", shape="NAME")
    option(parser, "--emulate", str, None, "COUNTxMODEL, such as 2xA100-40GB, or a layout file", shape="CARDS")
    option(parser, "--kubelet-dir", Path, "/var/lib/kubelet", "the kubelet's root folder")
    option(parser, "--kubelet-socket", Path, None, "where plugins register, if not there", env="KUBELET_SOCKET")
    option(parser, "--pod-resources-dir", Path, None, "the kubelet's; else `pod-resources` in --kubelet-dir")
    option(parser, "--dra", parse_bool, "false", "also publish the cards in ResourceSlices, and prepare DRA claims")
    option(parser, "--state-dir", Path, None, "for the checkpoint; else `slicewise` in --kubelet-dir")
    for kind in ("labels", "annotations"):
        text = f"the pod {kind} to keep in the checkpoint, and to report"
        option(parser, f"--checkpoint-{kind}", comma_list, "", text, shape="KEY,...")
    text = "a pod that has not used its cards for so long is idle; 0s reports no activity"
    option(parser, "--idle-after", parse_duration_s, "30m", text)
    option(parser, "--metrics-bind-address", flags.address, ":9394", "the monitor's metrics")
    option(parser, "--legacy-metrics", parse_bool, "false", "export HAMi's older metric names too")


def _modes(group: Flags) -> None:
    modes = [mode for vendor in VENDORS for mode in vendor.settings.modes]
    listed = "; ".join(vendor.settings.modes_help for vendor in VENDORS if vendor.settings.modes)
    option(group, "--mode -mode", one_of(*modes), modes[0], f"how cards are shared: {listed}")
    option(group, "--operating-mode", one_of(*modes), None, "HAMi's name for --mode, which wins over it")


def _cards(group: Flags) -> None:
    text = "json; or text, for HAMi's scheduler up to v2.7"
    option(group, "--register-format", one_of("json", "text"), "json", text)
    text = "UUIDs and indexes of cards, and names of NICs, to leave alone"
    option(group, "--filter-devices", comma_list, "", text, shape="LIST")
    option(group, "--disable-health-check", parse_bool, "false", "the same as DP_DISABLE_HEALTHCHECKS=all")
    flags.driver_root_flag(group)
    flags.mounted_driver_root_flag(group)


def _topology(group: Flags) -> None:
    option(group, "--enable-numa-topology", parse_bool, "false", "tell the kubelet each device's NUMA node")
    text = "name the chosen cards to the kubelet, as --enable-numa-topology does too"
    option(group, "--enable-get-preferred-allocation", parse_bool, "false", text)
    text = "when the kubelet picks another NUMA node: none, preferred (warn) or required (fail the pod)"
    option(group, "--numa-alignment", one_of(*Affinity), "preferred", text)
    text = "also write HAMi's link scores"
    option(group, "--enable-topology-score", parse_bool, "true", text, env="ENABLE_TOPOLOGY_SCORE")
    option(group, "--sysfs-root", Path, "/sys", "where sysfs is mounted")
