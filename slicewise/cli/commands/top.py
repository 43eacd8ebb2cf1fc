"""`slicewise top`: what is booked, used and free on each card, and who holds it."""

import asyncio
import shutil
import sys
import time
from argparse import Namespace
from functools import partial

import msgspec
from msgspec import Struct

from kube.api import Api
from slicewise.cli.onlooker import run_on_cluster
from slicewise.cli.tables.cards import CardLines
from slicewise.cli.tables.holdings import gang_table, namespace_table, pod_table
from slicewise.cli.tables.wide import wide_table
from slicewise.cluster.gangs import read_gangs
from slicewise.cluster.report import Json, describe_cluster, narrowed
from slicewise.cluster.view import VIEWER_CURE, Cluster, following
from slicewise.config.records import settings_from
from slicewise.maintenance.cards import check_node_exists
from slicewise.terminal import wrapped

_REDRAW_S = 2.0
_READ_GANGS_S = 10.0
_CLEAR = "\x1b[H\x1b[2J"
_WIDTH = 120


class _Flags(Struct, frozen=True):
    json: bool
    watch: bool
    wide: bool
    namespace: str | None
    node: str | None


def run(args: Namespace) -> int:
    run_on_cluster(args, partial(_run, settings_from(args, _Flags)))
    return 0


async def _run(flags: _Flags, cluster: Cluster, api: Api) -> None:
    watchers = await cluster.load_what_we_may(api, flags.namespace or api.default_namespace)
    if flags.node and not cluster.only_namespace:
        check_node_exists(flags.node, cluster.nodes)
    await read_gangs(api, cluster)
    if not flags.watch:
        sys.stdout.write(_render(flags, cluster))
        return
    shown, gangs_read_s = "", time.monotonic()
    async with following(cluster, api, watchers=watchers) as freshness:
        while True:
            text, problem = _render(flags, cluster), freshness()
            if problem and not flags.json:
                text = "\n".join([*wrapped(f"Out of date: {problem}", _WIDTH), "", text])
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
            if not problem and time.monotonic() - gangs_read_s >= _READ_GANGS_S:
                gangs_read_s = time.monotonic()
                await read_gangs(api, cluster)


def _render(flags: _Flags, cluster: Cluster) -> str:
    report = narrowed(describe_cluster(cluster), namespace=flags.namespace, node=flags.node)
    if flags.json:
        indent = -1 if flags.watch else 2  # A line for each change.
        return msgspec.json.format(msgspec.json.encode(report), indent=indent).decode() + "\n"
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH
    notes = [cluster.settings_problem]
    if cluster.only_namespace:
        notes.append(f"These are the pods of namespace {cluster.only_namespace}. To see the cards too, {VIEWER_CURE}.")
    sections = [*_sections(flags, report, width), *(wrapped(note, width) for note in notes)]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _sections(flags: _Flags, report: Json, width: int) -> list[list[str]]:
    now_s = time.time()
    if not report["nodes"] and not report["pods"]:
        is_narrowed = flags.namespace or flags.node or report.get("only_namespace")
        cards = ["No pod there has a device, or waits for one." if is_narrowed else "No node has registered any cards."]
    elif flags.wide:
        cards = wide_table(report["nodes"])
    else:
        can_draw = sys.stdout.isatty() and (sys.stdout.encoding or "").lower().startswith("utf")
        cards = CardLines(report["pods"], width=width, now_s=now_s, has_bars=can_draw).of_nodes(report["nodes"])
    on_no_card = [pod for pod in report["pods"] if not pod["devices"] or not report["nodes"]]
    pods, gangs = pod_table(on_no_card, width=width, now_s=now_s), gang_table(report.get("gangs", []), width=width)
    return [cards, pods, gangs, namespace_table(report["namespaces"], width=width)]
