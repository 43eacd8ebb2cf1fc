"""`slicewise simulate`: what the policies make of a trace."""

import csv
import io
import math
import random
from argparse import Namespace
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from protocol.errors import InputError, quoted
from protocol.policy import CardRule, NodePolicy, Policy
from slicewise.config.queues import read_queues_file
from slicewise.config.records import settings_from
from slicewise.simulator import waits
from slicewise.simulator.live import nodes_of, pods_of, sized
from slicewise.simulator.plot import plot
from slicewise.simulator.plot_waits import plot_waits
from slicewise.simulator.replay import Outcome, replay
from slicewise.simulator.traces import WHOLE_CARD, TraceNode, TracePod, read_jobs, read_nodes, read_pods
from slicewise.simulator.waiting import replay_waiting
from slicewise.simulator.workload import crowded, scaled
from slicewise.terminal import counted, say

if TYPE_CHECKING:
    from kube.api import Api
    from slicewise.cluster.view import Cluster

_PIPE_WIDTH = 160


class _Flags(Struct, frozen=True):
    nodes: Path | None
    pods: Path | None
    from_cluster: bool
    policy: tuple[NodePolicy, ...]
    gpu_scheduler_policy: tuple[CardRule, ...]
    cpu_pods: str
    seed: int | None
    demand: float | None
    departures: bool
    placements: Path | None
    plot: Path | None
    wait: bool = False
    queues: Path | None = None
    deadlines: bool = False


def run(args: Namespace) -> int:
    flags = settings_from(args, _Flags)
    policies = list(dict.fromkeys(flags.policy))
    if not flags.from_cluster and not (flags.nodes and flags.pods):
        raise InputError("give --nodes and --pods, or --from-cluster")
    if flags.wait and "policy" not in args.given:
        policies = [NodePolicy.BINPACK]
    if flags.placements and len(policies) > 1:
        raise InputError("--placements holds one run; give one --policy")
    if flags.wait:
        return _run_waiting(flags, policies, given=args.given)
    if flags.queues or flags.deadlines:
        raise InputError("--queues and --deadlines matter only where pods wait; add --wait")

    nodes, pods = _workload(flags, partial(_read_cluster, args))
    outcomes = _replay_all(flags, policies, nodes, pods)

    console = Console(highlight=False, width=None if Console().is_terminal else _PIPE_WIDTH)
    cards = sum(node.cards for node in nodes)
    console.print(f"{counted(len(nodes), 'node')} with {counted(cards, 'GPU')}, and {counted(len(pods), 'pod')}")
    console.print(_table(outcomes, departures=flags.departures))
    if flags.placements:
        _write(flags.placements, _as_csv(outcomes[policies[0]]))
    if flags.plot:
        _write(flags.plot, plot({name: outcome.curve for name, outcome in outcomes.items()}))
    return 0


def _run_waiting(flags: _Flags, policies: Sequence[NodePolicy], *, given: Collection[str]) -> int:
    for name in ("from_cluster", "demand", "seed", "cpu_pods"):
        if name in given:
            raise InputError(f"--wait replays a trace as it is; leave out --{name.replace('_', '-')}")
    if flags.plot and len(policies) > 1:
        raise InputError("with --wait, --plot holds one run; give one --policy")
    assert flags.nodes
    assert flags.pods
    config = read_queues_file(flags.queues) if flags.queues else None
    nodes = [node.in_thousandths() for node in read_nodes(flags.nodes)]
    jobs = read_jobs(flags.pods)
    if flags.deadlines:
        jobs = [job._replace(deadline_s=math.ceil(job.life_s or 0)) for job in jobs]

    cards = sum(node.cards for node in nodes)
    say(f"{counted(len(nodes), 'node')} with {counted(cards, 'GPU')}, and {counted(len(jobs), 'job')}")
    errors = Console(stderr=True)
    for policy in policies:
        with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
            advance = partial(progress.advance, progress.add_task("Replaying jobs", total=len(jobs)))
            outcome = replay_waiting(nodes, jobs, Policy(policy, flags.gpu_scheduler_policy), config, advance=advance)
        print("\n".join(["", *waits.report(policy.value, outcome)]))
        if flags.placements:
            _write(flags.placements, waits.as_csv(outcome))
        if flags.plot:
            _write(flags.plot, plot_waits(waits.by_queue(outcome), waits.by_size(outcome)))
    return 0


def prepare(args: Namespace) -> tuple[list[TraceNode], list[TracePod]]:
    """The nodes and the pods of a run with these flags. Raises InputError."""
    return _workload(settings_from(args, _Flags), partial(_read_cluster, args))


def _read_cluster(args: Namespace) -> "Cluster":
    from slicewise.cli.onlooker import run_on_cluster  # Only this needs the Kubernetes client, which is slow to load.

    async def loaded(cluster: "Cluster", api: "Api") -> "Cluster":
        await cluster.load(api)
        return cluster

    return run_on_cluster(args, loaded)


def _workload(flags: _Flags, read_cluster: Callable[[], "Cluster"]) -> tuple[list[TraceNode], list[TracePod]]:
    nodes = read_nodes(flags.nodes) if flags.nodes else []
    pods = read_pods(flags.pods) if flags.pods else []
    pool: Sequence[TracePod] = ()
    if flags.from_cluster:
        cluster = read_cluster()
        nodes = _with_live_nodes(flags, nodes, cluster)
        if not flags.pods:
            pods = pods_of(cluster, nodes, waiting=True)
            pool = pods + pods_of(cluster, nodes, waiting=False)
    if flags.pods:
        nodes = [node.in_thousandths() for node in nodes]
    if flags.departures:
        _check_timed(pods)

    rng = random.Random(flags.seed or 0)
    if flags.seed is not None:
        rng.shuffle(nodes)
        rng.shuffle(pods)
    if flags.demand:
        held_milli = sum(node.held_milli for node in nodes)
        wanted_milli = flags.demand * WHOLE_CARD * sum(node.cards for node in nodes) - held_milli
        pods = crowded(pods, wanted_milli, rng) if flags.departures else scaled(pods, wanted_milli, rng, pool)
    return nodes, pods


def _with_live_nodes(flags: _Flags, added: list[TraceNode], cluster: "Cluster") -> list[TraceNode]:
    for node in added:
        if node.name in cluster.nodes:
            raise InputError(f"{flags.nodes} adds node {quoted(node.name)}, which the cluster has already")
    live = nodes_of(cluster)
    if flags.pods:  # A trace's pods ask for thousandths, so the size of a card does not matter.
        return live + added
    return live + [sized(node, live) for node in added]


def _check_timed(pods: Sequence[TracePod]) -> None:
    """A pod with no time is there from the start."""
    if pods and all(pod.arrives is None for pod in pods):
        raise InputError(f"--departures needs the column creation_time, and pod {quoted(pods[0].name)} has none")


def _replay_all(
    flags: _Flags, policies: Sequence[NodePolicy], nodes: Sequence[TraceNode], pods: Sequence[TracePod]
) -> dict[str, Outcome]:
    errors = Console(stderr=True)
    outcomes = {}
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        task = progress.add_task("Placing pods", total=len(pods) * len(policies))
        for policy in policies:
            outcomes[policy.value] = replay(
                nodes,
                pods,
                Policy(policy, flags.gpu_scheduler_policy),
                departures=flags.departures,
                places_cpu_pods=flags.cpu_pods == "policy",
                advance=partial(progress.advance, task),
            )
    return outcomes


def _table(outcomes: dict[str, Outcome], *, departures: bool) -> Table:
    table = Table("Policy", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    first_heading = "Allocated at most" if departures else "Allocated at 100% demand"
    for heading in (first_heading, "At the end", "Of the GPU asked for", "Pods placed", "Seconds"):
        table.add_column(heading, justify="right")
    for name, outcome in outcomes.items():
        allocated = [percent for _, percent in outcome.curve]
        table.add_row(
            name,
            _percent(max(allocated, default=None) if departures else outcome.at_full_demand),
            _percent(allocated[-1] if allocated else None),
            _percent(100 * outcome.granted_milli / (outcome.asked_milli or 1)),
            f"{len(outcome.placements)} of {outcome.pods}",
            f"{outcome.seconds:.1f}",
        )
    return table


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}%"


def _as_csv(outcome: Outcome) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("pod", "node", "gpus"))
    for pod, node, cards in outcome.placements:
        writer.writerow((pod, node, "|".join(map(str, cards))))
    return text.getvalue()


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
