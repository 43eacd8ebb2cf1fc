"""`slicewise idle`: who holds cards and does nothing, and which shares could be smaller."""

import time
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from msgspec import Struct

from kube.api import Api
from slicewise.cli.onlooker import run_on_cluster
from slicewise.cluster.holdings import Json
from slicewise.cluster.view import Cluster
from slicewise.config.prices import Prices, read_prices
from slicewise.config.records import settings_from
from slicewise.terminal import aligned, counted, print_json, say
from slicewise.winnings.idle import describe_idle


class _Flags(Struct, frozen=True):
    idle_for: float
    namespace: str | None
    price: list[str]
    json: bool


def run(args: Namespace) -> int:
    flags = settings_from(args, _Flags)
    report = run_on_cluster(args, partial(_read, flags, read_prices(";".join(flags.price))))
    if flags.json:
        print_json(report)
    else:
        for line in _lines(report):
            say(line)
    return 0


async def _read(flags: _Flags, prices: Prices, cluster: Cluster, api: Api) -> Json:
    await cluster.load(api)
    report = describe_idle(cluster, now_s=time.time(), for_s=flags.idle_for, prices=prices)
    prefix = f"{flags.namespace}/" if flags.namespace else ""
    return report | {
        key: [row for row in report[key] if row["pod"].startswith(prefix)] for key in ("idle", "oversized")
    }


def _lines(report: Json) -> Iterator[str]:
    idle, oversized = report["idle"], report["oversized"]
    if idle:
        rows = ([row["pod"], row["node"], f"{row['cards']:g}", _held(row), row["idleSince"]] for row in idle)
        yield from aligned([["POD", "NODE", "CARDS", "HOLDS", "IDLE SINCE"], *rows])
        cost = sum(row.get("costPerHour", 0) for row in idle)
        cards = f"{sum(row['cards'] for row in idle):g}"
        yield f"Cards held by idle pods: {cards}" + (f", at {cost:,.2f} an hour" if cost else "")
    else:
        yield "No pod has been idle for so long."
    if oversized:
        yield ""
        keys = "pod", "container", "memoryMiB", "peakMiB", "suggestedMiB"
        rows = ([row[key] for key in keys] for row in oversized)
        yield from aligned([["POD", "CONTAINER", "HAS MIB", "PEAK", "WOULD DO"], *rows])
        first = oversized[0]
        namespace, _, name = first["pod"].partition("/")
        resize = f"slicewise resize {name} -n {namespace} -c {first['container']} --gpumem {first['suggestedMiB']}"
        yield f"Ask for that as gpumem, or shrink a running share, like: {resize}"
    if report["unmeasured"]:
        yield f"Counted as busy, with no report from their nodes yet: {counted(report['unmeasured'], 'pod')}"


def _held(row: Json) -> str:
    return f"{', '.join(row['slices']) or str(row['memoryMiB']) + ' MiB'} of {row['model']}"
