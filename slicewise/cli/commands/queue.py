"""`slicewise queue`: each team's guarantee, use and borrowing, and the waiting jobs in order."""

from argparse import Namespace
from pathlib import Path

from msgspec import Struct

from kube.api import Api
from protocol.errors import InputError
from slicewise.cli.onlooker import run_on_cluster
from slicewise.cli.tables.queues import checked_lines, queue_lines
from slicewise.cluster.gangs import read_gangs
from slicewise.cluster.holdings import Json
from slicewise.cluster.queues import describe_queues
from slicewise.cluster.view import VIEWER_CURE, Cluster
from slicewise.config.queues import read_queues_file
from slicewise.config.records import settings_from
from slicewise.terminal import print_json, say


class _Flags(Struct, frozen=True):
    check: Path | None
    json: bool
    all: bool


def run(args: Namespace) -> int:
    flags = settings_from(args, _Flags)
    if flags.check:
        config = read_queues_file(flags.check)
        report: Json = {"valid": True, "queues": list(config.queues), "warnings": config.warnings}
        lines = checked_lines(str(flags.check), config)
    else:
        report = run_on_cluster(args, _read)
        lines = queue_lines(report, all_jobs=flags.all)
    if flags.json:
        print_json(report)
    else:
        for line in lines:
            say(line)
    return 0


async def _read(cluster: Cluster, api: Api) -> Json:
    await cluster.load(api)
    await read_gangs(api, cluster)
    source, name = cluster.queue_source, cluster.settings.queues
    if source.unreadable:
        raise InputError(f"{source.unreadable}; {VIEWER_CURE}")
    report = describe_queues(cluster)
    if not name:
        cause = cluster.settings_problem or "The scheduler has no --queues; in the chart, that is scheduler.queues."
        report["problems"].append(cause)
    elif source.in_force.config is None and not source.in_force.problem:
        report["problems"].append(f"There is no ConfigMap {name}, so nothing is capped or reclaimed.")
    return report
