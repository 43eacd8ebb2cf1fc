"""`slicewise usage`: booked and used GPU-hours, and their cost."""

import asyncio
import sys
import time
from argparse import Namespace
from functools import partial

from msgspec import Struct

from kube.api import Api, ApiError
from protocol.errors import InputError, quoted
from protocol.moments import DAY_S, in_utc
from slicewise.billing.bill import LABEL, make_bill
from slicewise.billing.prometheus import POD, read_prometheus
from slicewise.billing.stored import Usage, read_stored
from slicewise.cli.onlooker import run_on_cluster
from slicewise.cli.tables.bills import bill_as_csv, bill_lines, remarks
from slicewise.cluster.view import VIEWER_CURE, Cluster
from slicewise.config.prices import read_prices
from slicewise.config.records import settings_from
from slicewise.config.times import span_s
from slicewise.terminal import print_json, printable, say

_GROUPS = ("namespace", "queue", "model", POD)


class _Flags(Struct, frozen=True):
    since: str | None
    until: str | None
    month: str | None
    by: tuple[str, ...]
    price: list[str]
    prometheus: str | None
    json: bool
    csv: bool


def run(args: Namespace) -> int:
    flags = settings_from(args, _Flags)
    by = list(dict.fromkeys(map(_group, flags.by or ["namespace"])))
    prices, span = read_prices(";".join(flags.price)), _span(flags, now_s=time.time())
    if flags.prometheus and any(key.startswith(LABEL) for key in by):
        raise InputError("only the scheduler's own totals have labels; leave out --prometheus")
    if flags.prometheus:
        usage = asyncio.run(read_prometheus(flags.prometheus, *span))
    elif POD in by:
        raise InputError("only Prometheus has the usage of each pod; add --prometheus URL")
    else:
        usage = run_on_cluster(args, partial(_read, span, by))
    bill = make_bill(usage, by, prices, has_details=not flags.prometheus)
    if flags.json:
        print_json(bill)
    elif flags.csv:
        sys.stdout.write(bill_as_csv(bill, by))
        for remark in remarks(bill):
            print(printable(remark), file=sys.stderr)
    else:
        for line in bill_lines(bill, by):
            say(line)
    return 0


async def _read(span: tuple[float, float], by: list[str], cluster: Cluster, api: Api) -> Usage:
    try:
        usage = (await read_stored(api, cluster.settings.usage_namespace)).between(*span)
    except ApiError as error:
        raise InputError(f"{error}; {VIEWER_CURE}" if error.status == 403 else str(error)) from None
    known = {*cluster.settings.usage_labels, *(key for payer in usage.totals for key, _ in payer.labels)}
    for key in by:
        if key.startswith(LABEL) and (name := key.removeprefix(LABEL)) not in known:
            raise InputError(
                f"no totals are kept by the label {quoted(name)}; add it to the scheduler's --usage-labels"
            )
    return usage


def _group(text: str) -> str:
    word = text.lower()
    if word[: len(LABEL)].replace("=", ":") == LABEL:
        return LABEL + text[len(LABEL) :].strip()
    if (name := {"ns": "namespace"}.get(word, word.removesuffix("s"))) in _GROUPS:
        return name
    raise InputError(f"--by cannot be {quoted(text)}; use {', '.join(_GROUPS)} or {LABEL}KEY")


def _span(flags: _Flags, *, now_s: float) -> tuple[float, float]:
    if flags.month and (flags.since or flags.until):
        raise InputError("give --month, or else --since and --until")
    start_s, end_s = span_s(flags.month or flags.since or "this month", now_s=now_s)
    if flags.month and end_s - start_s < 28 * DAY_S:
        raise InputError(f"{quoted(flags.month)} is not a month; write it like 2026-03, march or last")
    if not flags.month:
        end_s = span_s(flags.until, now_s=now_s)[1] if flags.until else now_s
    if start_s > min(end_s, now_s):
        raise InputError(f"the range starts at {in_utc(start_s)}, after its end or in the future; give an earlier one")
    return start_s, min(end_s, now_s)
