"""`slicewise top`: what is booked, used and free on each card, and who holds it."""

import asyncio
import sys
from argparse import Namespace
from functools import partial

import msgspec

from kube.api import Api
from slicewise.cli.card_tables import bar_chart, namespace_table, plain_table
from slicewise.cluster.report import Json, describe_cluster
from slicewise.cluster.view import Cluster, empty_cluster, following
from slicewise.config.connection import Connection, run_with_api
from slicewise.config.records import settings_from
from slicewise.terminal import printable

_REDRAW_S = 2.0
_CLEAR = "\x1b[H\x1b[2J"


class _Flags(Connection, frozen=True):
    json: bool
    watch: bool


def run(args: Namespace) -> int:
    flags = settings_from(args, _Flags)
    cluster = empty_cluster(args)
    if flags.watch:
        run_with_api(flags, partial(_watch, flags, cluster))
    else:
        run_with_api(flags, cluster.load)
        sys.stdout.write(_render(flags, describe_cluster(cluster)))
    return 0


async def _watch(flags: _Flags, cluster: Cluster, api: Api) -> None:
    shown = ""
    async with following(cluster, api) as current_problem:
        while True:
            text = _render(flags, describe_cluster(cluster))
            problem = current_problem()
            if problem and not flags.json:
                text = f"Out of date: {printable(problem)}\n\n{text}"
            if text != shown:
                if sys.stdout.isatty():
                    sys.stdout.write(_CLEAR + text)
                elif shown and not flags.json:
                    sys.stdout.write("\n" + text)
                else:
                    sys.stdout.write(text)
                sys.stdout.flush()
                shown = text
            await asyncio.sleep(_REDRAW_S)


def _render(flags: _Flags, report: Json) -> str:
    if flags.json:
        indent = -1 if flags.watch else 2  # A line for each change.
        return msgspec.json.format(msgspec.json.encode(report), indent=indent).decode() + "\n"
    if not report["nodes"]:
        return "No node has registered any cards.\n"
    can_draw = sys.stdout.isatty() and (sys.stdout.encoding or "").lower().startswith("utf")
    lines = bar_chart(report["nodes"]) if can_draw else plain_table(report["nodes"])
    lines += namespace_table(report["namespaces"])
    return "".join(f"{line}\n" for line in lines)
