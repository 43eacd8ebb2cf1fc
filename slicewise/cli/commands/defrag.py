"""`slicewise defrag`: plan the moves that empty nodes, and have the scheduler make them."""

import asyncio
import signal
import time
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from msgspec import Struct
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from kube.api import Api
from kube.moves import MovesStore
from placement.moves.movable import MIN_RUNTIME_S
from protocol.codecs import moves
from protocol.errors import InputError
from slicewise.cli.onlooker import run_on_cluster
from slicewise.cluster.holdings import Json
from slicewise.cluster.view import Cluster
from slicewise.config.prices import Prices, read_prices
from slicewise.config.records import settings_from
from slicewise.terminal import aligned, counted, print_json, say
from slicewise.winnings.applying import follow, hand_over, stop, stored_plan
from slicewise.winnings.planning import Terms, describe_plan, plan_for, read_terms

_HOURS_OF_A_MONTH = 730


class _Flags(Struct, frozen=True):
    max_moves: int | None
    min_runtime: float | None
    price: list[str]
    apply: bool
    stop: bool
    json: bool


def run(args: Namespace) -> int:
    flags = settings_from(args, _Flags)
    run_on_cluster(args, _stop if flags.stop else partial(_run, flags, read_prices(";".join(flags.price))))
    return 0


async def _stop(cluster: Cluster, api: Api) -> None:
    was_running = await stop(MovesStore(api, cluster.settings.own_namespace))
    say("The plan ends after its present move." if was_running else "No plan is under way.")


async def _run(flags: _Flags, prices: Prices, cluster: Cluster, api: Api) -> None:
    await cluster.load(api)
    config, notes = cluster.ledger.queues.config, list(filter(None, [cluster.settings_problem]))
    usual_s = config.min_runtime_s if config else MIN_RUNTIME_S
    terms = Terms(time.time(), usual_s if flags.min_runtime is None else flags.min_runtime)
    emptying = plan_for(cluster, await read_terms(api, terms, notes), max_moves=flags.max_moves)
    report = {**describe_plan(cluster, emptying, prices), "notes": notes}
    if flags.json:
        print_json(report)
    else:
        for line in _lines(report, is_applied=flags.apply):
            say(line)
    if flags.apply and (plan := stored_plan(emptying.plan)).moves:
        await _apply(MovesStore(api, cluster.settings.own_namespace), plan)


async def _apply(store: MovesStore, plan: moves.MovePlan) -> None:
    await hand_over(store, plan)
    console, interrupted = Console(stderr=True, highlight=False), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, interrupted.set)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Moving pods; Ctrl-C stops", total=len(plan.moves))
        following = asyncio.create_task(follow(store, plan, lambda now: bar.update(task, completed=now.moved)))
        waiting = asyncio.create_task(interrupted.wait())
        await asyncio.wait([following, waiting], return_when=asyncio.FIRST_COMPLETED)
        waiting.cancel()
    if not following.done():
        following.cancel()
        await stop(store)
        raise InputError("interrupted; the plan ends after its present move")
    progress = following.result()
    if progress.phase is moves.Phase.STOPPED:
        raise InputError(f"the plan has stopped after {progress.moved} of {len(plan.moves)} moves: {progress.why}")
    console.print(f"Moved {counted(progress.moved, 'pod')}, and each replacement is ready.")


def _lines(report: Json, *, is_applied: bool) -> Iterator[str]:
    planned = report["moves"]
    if planned:
        rows = (
            [each["pod"], each["from"], each["to"] if each["devices"] else "(by the autoscaler)"] for each in planned
        )
        yield from aligned([["POD", "FROM", "TO"], *rows])
        won = f"{counted(len(report['emptied']), 'node')} with {counted(report['cards'], 'card')}"
        yield f"{counted(len(planned), 'move')} would empty {won}: {', '.join(report['emptied'])}"
    else:
        yield "No node can be emptied."
    if saved := report.get("savedPerHour"):
        yield f"Given back, they save {saved:,.2f} an hour, or {saved * _HOURS_OF_A_MONTH:,.0f} a month."
    if report.get("unpriced"):
        yield f"These models have no price: {', '.join(report['unpriced'])}"
    if report["alreadyEmpty"]:
        yield f"Empty already: {counted(len(report['alreadyEmpty']), 'node')}"
    for cause, nodes in report["pinned"].items():
        yield f"Kept in use: {counted(nodes, 'node')}, where {cause}"
    yield from report["notes"]
    if planned and not is_applied:
        yield "Nothing has been moved. To do it, add --apply."
