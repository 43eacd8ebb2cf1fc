"""The flags of the commands that people run."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from protocol.codecs.cordon import LONGEST_REASON
from protocol.errors import InputError
from protocol.policy import CardRule, NodePolicy
from protocol.text import comma_list, parse_bool, parse_count, parse_duration_s
from slicewise.cli.service_flags import accounting_flags, connection_flags, device_plugin, name_flags, requests_flags
from slicewise.config.flags import namespaced_name, part
from vendors.common import flags
from vendors.common.flags import Flags, between, defaults_of, one_of, option, some_of


def demo(parser: ArgumentParser) -> None:
    parser.add_argument("--keep", action="store_true", help="stay up until Ctrl-C, and print a kubeconfig")
    text = "a manifest or a folder of them, in place of the examples; may be repeated"
    parser.add_argument("-f", "--filename", action="append", type=Path, default=[], metavar="FILE", help=text)


def simulate(parser: ArgumentParser) -> None:
    option(parser, "--nodes", Path, None, "CSV with sn, cpu_milli, memory_mib, gpu and model")
    option(parser, "--pods", Path, None, "CSV with name, cpu_milli, memory_mib, num_gpu and gpu_milli")
    text = f"a comma list of {', '.join(NodePolicy)}"
    option(parser, "--policy", some_of(*NodePolicy), "binpack,least-waste", text, shape="LIST")
    option(parser, "--gpu-scheduler-policy", some_of(*CardRule), "spread", "for binpack and spread", shape="LIST")
    option(parser, "--placements", Path, None, "write pod,node,gpus for each pod placed")
    option(parser, "--plot", Path, None, "write allocation against demand, or with --wait the waits, as SVG")
    option(parser, "--seed", parse_count, None, "shuffle the nodes and the pods", shape="N")
    text = "copy or drop pods until they ask for this much of the GPUs, such as 130%%"
    option(parser, "--demand", part, None, text, shape="PERCENT")
    option(parser, "--departures", parse_bool, "false", "pods come and go at their creation_time and deletion_time")
    text = "who places pods without GPUs: policy, or default for the default scheduler"
    option(parser, "--cpu-pods", one_of("policy", "default"), "policy", text)
    text = "pods wait for room, and live as long as they did from their start; the default policy is then binpack"
    option(parser, "--wait", parse_bool, "false", text)
    option(parser, "--queues", Path, None, "with --wait: a queues.yaml to try", shape="FILE")
    text = "with --wait: each pod gives its true duration as its deadline, for backfill"
    option(parser, "--deadlines", parse_bool, "false", text)
    option(parser, "--from-cluster", parse_bool, "false", "start from a live cluster, to which --nodes are added")
    _onlooker(parser)


def _onlooker(parser: ArgumentParser) -> None:
    """It must read pods as the scheduler does. These flags win over what the scheduler has published."""
    connection_flags(parser)
    group = parser.add_argument_group("as the scheduler has them; seldom needed, since they are read from the cluster")
    name_flags(group)
    accounting_flags(group)
    requests_flags(group)


def top(parser: ArgumentParser) -> None:
    _onlooker(parser)
    option(parser, "-n --namespace", flags.object_name, None, "only its pods, and their nodes", shape="NAME")
    option(parser, "--node", _node_name, None, "only this node", shape="NAME")
    parser.add_argument("--wide", action="store_true", help="one row for each card, with nothing cut")
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    parser.add_argument("-w", "--watch", action="store_true", help="print it again whenever it changes")


def explain(parser: ArgumentParser) -> None:
    text = "a pod, or a workload such as deploy/web or job/train; else all pods that wait"
    parser.add_argument("pod", nargs="?", type=_pod_name, metavar="POD", help=text)
    parser.add_argument("--json", action="store_true", help="print JSON in place of lines")
    option(parser, "-f --filename", Path, None, "a manifest that is not applied yet; - is standard input", shape="FILE")
    _queues(parser)
    option(parser, "--allow-privileged", parse_bool, "false", "as the scheduler has it")
    option(parser, "--allow-privileged-namespaces", flags.namespaces, "", "as the scheduler has it", shape="LIST")
    _namespace(parser)
    option(parser, "--scheduler-name", str, "hami-scheduler", "ours", shape="NAME")
    _onlooker(parser)


def _queues(parser: Flags) -> None:
    option(parser, "--queues", namespaced_name, None, "their ConfigMap; else the scheduler's", shape="NAMESPACE/NAME")


def queue(parser: ArgumentParser) -> None:
    _queues(parser)
    option(parser, "--check", Path, None, "only try this queues.yaml, or a ConfigMap that holds one", shape="FILE")
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")
    parser.add_argument("--all", action="store_true", help="list every job that waits, not only the first 20")
    option(parser, "--scheduler-name", str, "hami-scheduler", "ours", shape="NAME")
    _onlooker(parser)


def _prices(parser: ArgumentParser) -> None:
    text = "what a card costs an hour, such as 2.50 or H100=4,T4=0.35; may be repeated"
    parser.add_argument("--price", action="append", type=str.strip, default=[], metavar="PRICES", help=text)


def defrag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--empty-nodes", action="store_true", help="the only aim that this command has, and its default"
    )
    option(parser, "--max-moves", parse_count, None, "else there is no limit", shape="N")
    text = "younger pods stay; else the queues' minRuntime, or 10m"
    option(parser, "--min-runtime", _duration_s, None, text, shape="TIME")
    _prices(parser)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--apply", action="store_true", help="have the scheduler carry the plan out, and follow it")
    either.add_argument("--stop", action="store_true", help="end the plan that is under way, after its present move")
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    _queues(parser)
    option(parser, "--scheduler-name", str, "hami-scheduler", "ours", shape="NAME")
    _onlooker(parser)


def idle(parser: ArgumentParser) -> None:
    text = "only pods that have been idle so long; nodes report none before their --idle-after"
    option(parser, "--idle-for --for", _duration_s, "0s", text, shape="TIME")
    option(parser, "-n --namespace", flags.object_name, None, "only its pods", shape="NAME")
    _prices(parser)
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")
    _queues(parser)
    _onlooker(parser)


def usage(parser: ArgumentParser) -> None:
    option(parser, "--since", str, None, "such as 30d or 2026-03-01; else the start of this month", shape="WHEN")
    option(parser, "--until", str, None, "a day or a month counts whole; else now", shape="WHEN")
    option(parser, "--month", str, None, "such as 2026-03, march or last", shape="MONTH")
    text = "a comma list of namespace, queue, model, label:KEY, and with --prometheus pod"
    option(parser, "--by", comma_list, "namespace", text, shape="LIST")
    _prices(parser)
    option(parser, "--prometheus", str, None, "read from there, in place of the scheduler's totals", shape="URL")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--json", action="store_true", help="print JSON in place of a table")
    either.add_argument("--csv", action="store_true", help="print CSV in place of a table")
    option(parser, "--usage-namespace", flags.object_name, None, "as the scheduler has it", shape="NAME")
    _onlooker(parser)


def doctor(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON in place of lines")
    _namespace(parser)
    _queues(parser)
    text = "in place of the checks, run `slicewise selftest` on this node, in a pod that takes a whole card"
    option(parser, "--try-node", flags.object_name, None, text, shape="NODE")
    option(parser, "--image", str, None, "for that pod; else the image of the node's agent", shape="IMAGE")
    option(parser, "--timeout", parse_duration_s, "5m", "how long to wait for that pod to end")
    option(parser, "--scheduler-name", str, "hami-scheduler", "ours", shape="NAME")
    _onlooker(parser)


def selftest(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON in place of lines")
    option(parser, "--card", str, None, "else the one with the most free memory", shape="INDEX_OR_UUID")
    option(parser, "--seconds", between(1, 60), "15", "how long two core shares run side by side", shape="N")
    option(parser, "--tolerance", between(1, 25), "5", "by how many points a core share may be off", shape="N")
    option(parser, "--limiter-dir", Path, None, "for temporary files, if the usual folder is mounted noexec")


def dashboard(parser: ArgumentParser) -> None:
    option(parser, "--port", between(0, 65535), "8395", "on 127.0.0.1; 0 takes any that is free", shape="N")
    _queues(parser)
    text = "the one to show if you may not read the whole cluster; else the current context's"
    option(parser, "-n --namespace", flags.object_name, None, text, shape="NAME")
    _onlooker(parser)


def resize(parser: ArgumentParser) -> None:
    parser.add_argument("pod", type=_pod_name, metavar="POD")
    option(parser, "--gpumem", str, None, "MiB of each card", shape="N")
    option(parser, "--gpucores", str, None, "percent of each card", shape="N")
    option(parser, "-c --container", flags.object_name, None, "if several have a share", shape="NAME")
    option(parser, "--timeout", parse_duration_s, "30s", "how long to wait for the answer")
    _namespace(parser)
    connection_flags(parser)


def cordon(parser: ArgumentParser) -> None:
    parser.add_argument("node", type=_node_name, metavar="NODE")
    text = "as `slicewise top` shows it; 8 characters or more of an id will do"
    parser.add_argument("--card", required=True, type=str.strip, metavar="INDEX_OR_ID", help=text)
    option(parser, "--reason", _reason, None, "shown by `slicewise top` while the card is cordoned", shape="TEXT")
    parser.add_argument("--dry-run", action="store_true", help="only say what would be done")
    _onlooker(parser)


def drain(parser: ArgumentParser) -> None:
    option(parser, "--timeout", parse_duration_s, "30m", "how long to wait for the card to be empty")
    cordon(parser)


def migrate(parser: ArgumentParser) -> None:
    parser.add_argument("kind", choices=["node"], help="what to move")
    parser.add_argument("node", type=_node_name, metavar="NODE")
    parser.add_argument("--back", action="store_true", help="give the node back to the plugin that it had")
    parser.add_argument("--dry-run", action="store_true", help="only check, and say what would be done")
    option(parser, "--timeout", parse_duration_s, "5m", "how long to wait for each step")
    _onlooker(parser)


def completion(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish", "powershell"], type=str.lower)


def cleanup(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only list what would be removed")
    parser.add_argument("--then-wait", action="store_true", help="stay up afterwards, as a DaemonSet's pod must")
    device_plugin(parser)  # With --node-name, it cleans this host too, and must find it as the agent did.
    parser.set_defaults(**defaults_of(requests_flags), **defaults_of(accounting_flags))


def _duration_s(text: str) -> float:
    from slicewise.config.times import duration_s  # Here, since `slicewise selftest` runs with only msgspec.

    return duration_s(text)


def _pod_name(text: str) -> str:
    return text.removeprefix("pod/").removeprefix("pods/")


def _node_name(text: str) -> str:
    try:
        return flags.object_name(text.strip().lower().removeprefix("node/").removeprefix("nodes/"))
    except InputError as error:
        raise ArgumentTypeError(str(error)) from None


def _reason(text: str) -> str:
    if len(text) > LONGEST_REASON:
        raise InputError(f"it has {len(text)} characters, and the limit is {LONGEST_REASON}")
    return text.encode(errors="replace").decode()  # An argument need not be UTF-8, and JSON must.


def _namespace(parser: Flags) -> None:
    option(parser, "-n --namespace", flags.object_name, None, "else the current context's", shape="NAME")
