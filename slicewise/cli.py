"""The `slicewise` command. A subcommand's libraries are imported only when it runs."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from protocol.errors import InputError, quoted
from protocol.policy import CardRule, NodePolicy
from protocol.text import INT32_MAX, comma_list, parse_bool, parse_count, parse_duration_s
from slicewise import flags
from slicewise.flags import between, one_of, option
from vendors.nvidia.family import CORE_POLICIES, SHARED_MODE, NvidiaSettings

_EXAMPLES = """examples:
  slicewise demo                      try it on a local cluster with emulated cards
  slicewise demo --keep -f pods.yaml  apply your own manifests, and leave the cluster up
  slicewise scheduler --kubeconfig F --http_bind 127.0.0.1:8080
  slicewise device-plugin --kubeconfig F --node-name N --emulate 2xA100-40GB
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`\n")


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        print("slicewise", importlib.import_module("importlib.metadata").version("slicewise"))
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    try:
        status: int = importlib.import_module(f"slicewise.run_{args.command.replace('-', '_')}").run(args)
    except InputError as error:
        print(f"slicewise {args.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="slicewise",
        description="Lets many pods share the accelerators of a Kubernetes cluster.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_flags, text in (
        ("demo", _demo_flags, "run a local cluster with emulated cards, and place some pods on it"),
        ("scheduler", _scheduler_flags, "serve the kube-scheduler extender and the webhook"),
        ("device-plugin", _plugin_flags, "run the node agent"),
    ):
        add_flags(commands.add_parser(name, help=text, description=text, allow_abbrev=False))
    return parser


def _demo_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keep", action="store_true", help="stay up until Ctrl-C, and print a kubeconfig")
    text = "a manifest or a folder of them, in place of the examples; may be repeated"
    parser.add_argument("-f", "--filename", action="append", type=Path, default=[], metavar="FILE", help=text)


def _service_flags(parser: argparse.ArgumentParser) -> None:
    option(parser, "--kubeconfig", str, None, "else $KUBECONFIG, ~/.kube/config or the pod's account", shape="FILE")
    option(parser, "--kube-timeout", parse_duration_s, "10s", "for one request to the API server", shape="TIME")
    option(parser, "--debug", parse_bool, "false", "log more")
    option(parser, "-v --v", parse_count, "0", "5 or more is the same as --debug", shape="N")
    option(parser, "--resource-name", flags.resource_name, NvidiaSettings.count_resource, "the number of cards")


def _scheduler_flags(parser: argparse.ArgumentParser) -> None:
    _service_flags(parser)
    group = parser.add_argument_group("listeners")
    option(group, "--http_bind", flags.address, "127.0.0.1:8080", "the extender and the webhook", shape="HOST:PORT")
    option(group, "--webhook-bind", flags.address, None, "move the webhook to its own listener", shape="HOST:PORT")
    option(group, "--metrics-bind-address", flags.address, ":9395", "metrics and probes", shape="HOST:PORT")
    option(group, "--cert_file", Path, None, "serve the extender and the webhook over TLS", shape="FILE")
    option(group, "--key_file", Path, None, "the key of --cert_file", shape="FILE")
    text = "make the webhook's certificate, and keep it in this existing Secret"
    option(group, "--webhook-secret", flags.namespaced_name, None, text, shape="NAMESPACE/NAME")
    text = "the MutatingWebhookConfiguration whose CA bundle to keep right"
    option(group, "--webhook-configuration", flags.object_name, None, text, shape="NAME")

    group = parser.add_argument_group("placement")
    option(group, "--scheduler-name", str, "hami-scheduler", "given to pods that ask for devices", shape="NAME")
    option(group, "--node-scheduler-policy", one_of(*NodePolicy), "binpack", " or ".join(NodePolicy))
    option(group, "--gpu-scheduler-policy", _card_rules, "spread", f"a comma list of {', '.join(CardRule)}")
    option(group, "--node-label-selector", flags.labels, "", "use only these nodes", shape="KEY=VALUE,...")
    option(group, "--node-lock-timeout", parse_duration_s, "5m", "take over a lock this old", shape="TIME")
    option(group, "--node-lock-retry-timeout", parse_duration_s, "28s", "the longest that a bind queues", shape="TIME")

    group = parser.add_argument_group("admission")
    option(group, "--force-overwrite-default-scheduler", parse_bool, "true", "take over default-scheduler's GPU pods")
    option(group, "--allow-privileged", parse_bool, "false", "admit GPU pods that have a privileged container")
    option(group, "--overwrite-env", parse_bool, "false", "hide the cards from containers that ask for none")
    option(group, "--default-mem", between(0, 999_999), "0", "MiB when a container names none; 0 is all", shape="N")
    option(group, "--default-cores", between(0, 100), "0", "cores when a container names only memory", shape="N")
    option(group, "--default-gpu", parse_count, "1", "cards when a container names only memory or cores", shape="N")
    option(group, "--memory-factor", between(1, INT32_MAX), "1", "MiB per unit of the memory resource", shape="N")
    option(group, "--gpu-core-policy", one_of(*CORE_POLICIES), "default", ", ".join(CORE_POLICIES))
    option(group, "--runtime-class-name", str, "", "given to GPU pods that have none", shape="NAME")
    option(group, "--resource-mem", flags.resource_name, NvidiaSettings.memory_resource, "MiB of each card")
    option(group, "--resource-mem-percentage", flags.resource_name, NvidiaSettings.percentage_resource, "memory share")
    option(group, "--resource-cores", flags.resource_name, NvidiaSettings.cores_resource, "compute share")
    option(group, "--resource-priority", flags.resource_name, NvidiaSettings.priority_resource, "0 is high, 1 is low")

    group = parser.add_argument_group("HAMi's flags that have no effect here, and say so at start-up")
    for name in ("--leader-elect", "--legacy-metrics", "--profiling"):
        option(group, name, parse_bool, None, "")
    for name in ("--kube-qps", "--kube-burst", "--leader-elect-resource-name", "--leader-elect-resource-namespace"):
        option(group, name, str, None, "")
    option(group, "--device-config-file", str, None, "", shape="FILE")


def _plugin_flags(parser: argparse.ArgumentParser) -> None:
    _service_flags(parser)
    option(parser, "--node-name", flags.object_name, None, "this node", env="NODE_NAME", shape="NAME")
    option(parser, "--emulate", str, None, "COUNTxMODEL, such as 2xA100-40GB, or a layout file", shape="CARDS")
    option(parser, "--mode", one_of(SHARED_MODE), SHARED_MODE, "how cards are shared")
    option(parser, "--kubelet-dir", Path, "/var/lib/kubelet", "the kubelet's root folder", shape="DIR")
    option(parser, "--state-dir", Path, None, "for the checkpoint; else `slicewise` in --kubelet-dir", shape="DIR")
    text = "where the driver's root is mounted, if the runtime does not provide NVML"
    option(parser, "--driver-root-ctr-path", Path, "/driver-root", text, env="DRIVER_ROOT_CTR_PATH", shape="DIR")
    text = "the driver's root on the host; searched when --driver-root-ctr-path does not exist"
    option(parser, "--nvidia-driver-root", Path, "/", text, env="NVIDIA_DRIVER_ROOT", shape="DIR")
    option(parser, "--device-split-count", between(1, 500), "10", "the most containers on a card", shape="N")
    option(parser, "--device-memory-scaling", flags.scaling, "1", "registered memory is physical times this")
    option(parser, "--device-cores-scaling", flags.scaling, "1", "registered cores are 100 times this")
    option(parser, "--disable-core-limit", parse_bool, "false", "tell containers that cores are not limited")
    option(parser, "--libcuda-log-level", between(0, 4), "1", "LIBCUDA_LOG_LEVEL for containers", shape="N")
    option(parser, "--hook-path", str, "/usr/local", "the folder above vgpu/", env="HOOK_PATH", shape="DIR")
    for feature in ("gdrcopy", "gds", "mofed"):
        text = f"set NVIDIA_{feature.upper()} in containers"
        option(parser, f"--{feature}-enabled", parse_bool, "false", text, env=f"{feature.upper()}_ENABLED")


def _card_rules(text: str) -> tuple[CardRule, ...]:
    if not (items := comma_list(text)):
        raise InputError(f"{quoted(text)} names no policy; use one of {', '.join(CardRule)}")
    return tuple(CardRule(one_of(*CardRule)(item)) for item in items)
