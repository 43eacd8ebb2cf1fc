"""`slicewise simulate`: what the policies make of a trace."""

import csv
import io
import random
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from protocol.errors import InputError, quoted
from protocol.policy import CardRule, NodePolicy, Policy
from slicewise.simulator.plot import plot
from slicewise.simulator.replay import Outcome, replay
from slicewise.simulator.traces import WHOLE_CARD, TraceNode, TracePod, read_nodes, read_pods
from slicewise.simulator.workload import crowded, scaled
from slicewise.terminal import counted


def run(args: Namespace) -> int:
    policies = list(dict.fromkeys(args.policy))
    if not args.from_cluster and not (args.nodes and args.pods):
        raise InputError("give --nodes and --pods, or --from-cluster")
    if args.placements and len(policies) > 1:
        raise InputError("--placements holds one run; give one --policy")
    nodes, pods = prepare(args)
    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        task = progress.add_task("Placing pods", total=len(pods) * len(policies))
        outcomes = {
            name: replay(
                nodes,
                pods,
                Policy(NodePolicy(name), tuple(map(CardRule, args.gpu_scheduler_policy))),
                departures=args.departures,
                places_cpu_pods=args.cpu_pods == "policy",
                advance=lambda count: progress.advance(task, count),
            )
            for name in policies
        }
    console = Console(highlight=False, width=None if Console().is_terminal else 160)
    cards = sum(node.cards for node in nodes)
    console.print(f"{counted(len(nodes), 'node')} with {counted(cards, 'GPU')}, and {counted(len(pods), 'pod')}")
    console.print(_table(outcomes, departures=args.departures))
    if args.placements:
        _write(args.placements, _as_csv(outcomes[policies[0]]))
    if args.plot:
        _write(args.plot, plot({name: outcome.curve for name, outcome in outcomes.items()}))
    return 0


def prepare(args: Namespace) -> tuple[list[TraceNode], list[TracePod]]:
    """Raises InputError."""
    nodes = read_nodes(args.nodes) if args.nodes else []
    pods = read_pods(args.pods) if args.pods else []
    pool: Sequence[TracePod] = ()
    if args.from_cluster:
        from slicewise.cluster.view import read_cluster  # Only this needs the Kubernetes client, which is slow to load.
        from slicewise.simulator.live import nodes_of, pods_of, sized

        cluster = read_cluster(args)
        if twice := [node.name for node in nodes if node.name in cluster.nodes]:
            raise InputError(f"{args.nodes} adds node {quoted(twice[0])}, which the cluster has already")
        live = nodes_of(cluster)
        nodes = live + (nodes if args.pods else [sized(node, live) for node in nodes])
        if not args.pods:
            pods = pods_of(cluster, nodes, waiting=True)
            pool = pods + pods_of(cluster, nodes, waiting=False)
    if args.pods:
        nodes = [node.in_thousandths() for node in nodes]
    if args.departures and (untimed := next((pod for pod in pods if pod.arrives is None), None)):
        raise InputError(f"--departures needs the column creation_time, and pod {quoted(untimed.name)} has none")
    rng = random.Random(args.seed or 0)
    if args.seed is not None:
        rng.shuffle(nodes)
        rng.shuffle(pods)
    if args.demand:
        wanted = args.demand * WHOLE_CARD * sum(node.cards for node in nodes) - sum(node.held_milli for node in nodes)
        pods = crowded(pods, wanted, rng) if args.departures else scaled(pods, wanted, rng, pool)
    return nodes, pods


def _table(outcomes: dict[str, Outcome], *, departures: bool) -> Table:
    table = Table("Policy", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    allocated = "Allocated at most" if departures else "Allocated at 100% demand"
    for heading in (allocated, "At the end", "Of the GPU asked for", "Pods placed", "Seconds"):
        table.add_column(heading, justify="right")
    for name, each in outcomes.items():
        first = max((percent for _, percent in each.curve), default=None) if departures else each.at_full_demand
        percents = first, each.curve[-1][1] if each.curve else None, 100 * each.granted_milli / (each.asked_milli or 1)
        shown = ("-" if percent is None else f"{percent:.2f}%" for percent in percents)
        table.add_row(name, *shown, f"{len(each.placements)} of {each.pods}", f"{each.seconds:.1f}")
    return table


def _as_csv(outcome: Outcome) -> str:
    rows = ((pod, node, "|".join(map(str, cards))) for pod, node, cards in outcome.placements)
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows((("pod", "node", "gpus"), *rows))
    return text.getvalue()


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
