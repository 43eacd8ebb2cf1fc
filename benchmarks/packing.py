"""GPU allocation on the traces in a folder: `python -m benchmarks.packing FOLDER [--growth]`."""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean

from protocol.policy import NodePolicy, Policy
from slicewise.cli.commands.simulate import prepare
from slicewise.cli.entry import build_parser
from slicewise.simulator.replay import replay
from slicewise.simulator.traces import read_pods

_SEEDS = (1, 2, 3)
_POLICIES = NodePolicy.BINPACK, NodePolicy.LEAST_WASTE


def _run(trace: Path, policy: NodePolicy, seed: int, *flags: str, times: int = 1) -> tuple[float, float, float]:
    """The figure, the seconds, and the process's peak MiB."""
    files = [f"--nodes={next(trace.parent.glob('*node_list*.csv'))}", f"--pods={trace}"]
    args = build_parser().parse_args(["simulate", *files, f"--seed={seed}", "--demand=130", *flags])
    nodes, pods = prepare(args)
    nodes = [node._replace(name=f"{node.name}-{copy}") for copy in range(times) for node in nodes]
    pods = [pod for pod in pods for _ in range(times)]
    outcome = replay(nodes, pods, Policy(policy), departures=args.departures, places_cpu_pods=args.cpu_pods == "policy")
    figure = 100 * outcome.granted_milli / outcome.asked_milli if args.departures else outcome.at_full_demand or 0
    return figure, outcome.seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _growth(trace: Path) -> None:
    print("| Policy | Size | Seconds | Peak MiB |\n|---|---|---|---|")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for policy in _POLICIES:
            for times in (1, 10):
                _, seconds, mib = pool.submit(_run, trace, policy, 1, times=times).result()
                print(f"| `{policy}` | {times}x | {seconds:.1f} | {mib:.0f} |", flush=True)


def main(folder: str, *flags: str) -> None:
    traces = sorted(Path(folder).glob("*pod_list*.csv"))
    if "--growth" in flags:
        return _growth(next((each for each in traces if "default" in each.name), traces[0]))
    for title, *how in (
        ("The policy places all pods",),
        ("CPU pods apart", "--cpu-pods=default"),
        ("Departures", "--departures"),
    ):
        print(f"\n{title}\n\n| Trace | `binpack` | `least-waste` | Ratio of times |\n|---|---|---|---|")
        for trace in traces:
            if "--departures" not in how or read_pods(trace)[0].arrives is not None:
                runs = [[_run(trace, policy, seed, *how) for seed in _SEEDS] for policy in _POLICIES]
                (plain, plain_s), (ours, our_s) = (
                    (mean(r[0] for r in each), mean(r[1] for r in each)) for each in runs
                )
                print(
                    f"| {trace.stem.rpartition('_')[2]} | {plain:.2f} | {ours:.2f} | {our_s / plain_s:.1f} |",
                    flush=True,
                )
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
