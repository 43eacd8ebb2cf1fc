"""Extenders side by side on a real etcd, API server and kube-scheduler: `python -m benchmarks.speed --help`."""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import bursts, dashboard, gangs, pressure, queues, round_trips, upkeep
from benchmarks.bench import RUNS, Bench
from benchmarks.contender import Entrant
from lab.controlplane import ControlPlane
from lab.processes import Processes
from lab.tools import kubernetes_tools

_FLAGS = "--kubeconfig={kubeconfig} --http_bind={address} --metrics-bind-address={metrics}"
_IDLE_COMMAND = f"{sys.executable} {Path(__file__).with_name('idle_extender.py')} {{kubeconfig}} {{address}}"
_IDLE = Entrant("do-nothing", _IDLE_COMMAND, locks=False)
_BARE = Entrant("bare", f"{_IDLE_COMMAND} bare", locks=False)
_BINPACK = Entrant("binpack", f"{sys.executable} -m slicewise scheduler {_FLAGS}")
_LEAST_WASTE = Entrant("least-waste", f"{_BINPACK.command} --node-scheduler-policy=least-waste")

_PARTS = ("round-trips", "bursts", "gangs", "queues", "pressure", "upkeep", "dashboard")
_NODES_OF_BURSTS = 1000


def _measure(bench: Bench, parts: Sequence[str], peers: Sequence[Entrant]) -> None:
    has_peers = bench.nodes == _NODES_OF_BURSTS
    if "round-trips" in parts:
        round_trips.compare(bench, [_IDLE, _BARE, _BINPACK, _LEAST_WASTE])
        for peer in peers if has_peers else ():  # Apart, since its own upkeep would slow the others.
            round_trips.compare(bench, [_IDLE, peer])
    if "bursts" in parts and has_peers:
        bursts.compare(bench, [_IDLE, _BINPACK, _LEAST_WASTE, *peers])
    if "gangs" in parts and has_peers:
        gangs.compare(bench, _BINPACK)
    if "queues" in parts and has_peers:
        queues.compare(bench, _BINPACK)
    if "pressure" in parts and bench.nodes > _NODES_OF_BURSTS:
        pressure.report(bench.plane, bench.nodes)
    if "dashboard" in parts and has_peers:
        dashboard.show_dashboard(bench)
    if "upkeep" in parts and has_peers:
        upkeep.show_top(bench)
    elif "upkeep" in parts:
        upkeep.show_scheduler(bench, _BINPACK.command)


def _peer(text: str) -> Entrant:
    name, _, command = text.partition("=")
    if not command:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=COMMAND")
    return Entrant(name, command, is_peer=True)


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    text = "another extender; the command may name {kubeconfig}, {address} and {metrics}"
    parser.add_argument("--compare", type=_peer, action="append", default=[], metavar="NAME=COMMAND", help=text)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 5000], help="peers and bursts run at 1000")
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--runs", type=int, default=RUNS, help="each figure is the median of so many")
    args = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory(prefix="slicewise-") as folder, Processes(Path(folder)) as processes:
        bench = Bench(ControlPlane(Path(folder), kubernetes_tools(), processes), runs=args.runs)
        bench.plane.start(with_controllers=False)
        if "upkeep" in args.only:
            upkeep.show_agent(bench)
        for nodes in sorted(args.nodes):
            bench.grow(nodes)
            _measure(bench, args.only, args.compare)


if __name__ == "__main__":
    main(sys.argv[1:])
