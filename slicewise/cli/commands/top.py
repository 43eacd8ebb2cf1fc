"""`slicewise top`: what is booked, used and free on each card, and who holds it."""

import asyncio
import os
import re
import shutil
import sys
from argparse import Namespace
from functools import partial

import msgspec

from kube.api import Api
from slicewise.cluster.report import Json, describe_cluster
from slicewise.cluster.view import Cluster, empty_cluster, following, read_cluster, with_api
from slicewise.terminal import aligned, counted, printable

_BAR_CELLS = 16
_REDRAW_S = 2.0
_CLEAR = "\x1b[H\x1b[2J"


def run(args: Namespace) -> int:
    if args.watch:
        with_api(args, partial(_watch, args, empty_cluster(args)))
    else:
        sys.stdout.write(_render(args, describe_cluster(read_cluster(args))))
    return 0


async def _watch(args: Namespace, cluster: Cluster, api: Api) -> None:
    shown = ""
    async with following(cluster, api) as problem:
        while True:
            text = _render(args, describe_cluster(cluster))
            if trouble := problem():
                text = text if args.json else f"Out of date: {printable(trouble)}\n\n{text}"
            if text != shown:
                sys.stdout.write((_CLEAR if sys.stdout.isatty() else "\n" * bool(shown and not args.json)) + text)
                sys.stdout.flush()
                shown = text
            await asyncio.sleep(_REDRAW_S)


def _render(args: Namespace, report: Json) -> str:
    if args.json:  # A line for each change, or else indented.
        return msgspec.json.format(msgspec.json.encode(report), indent=-1 if args.watch else 2).decode() + "\n"
    if not report["nodes"]:
        return "No node has registered any cards.\n"
    is_terminal = sys.stdout.isatty() and (sys.stdout.encoding or "").lower().startswith("utf")
    lines = [*(_bars if is_terminal else _plain)(report["nodes"]), *_namespaces(report["namespaces"])]
    return "".join(f"{line}\n" for line in lines)


def _plain(nodes: list[Json]) -> list[str]:
    rows: list[tuple[object, ...]] = [
        (
            "NODE",
            "CARD",
            "MODEL",
            "MODE",
            "TOPOLOGY",
            "HEALTH",
            "BOOKED MIB",
            "USED MIB",
            "FREE MIB",
            "FREE CORES",
            "FREE SLOTS",
            "FOREIGN MIB",
            "PODS",
        )
    ]
    notes = []
    for node in nodes:
        notes += [f"{node['name']}: {_largest(node)}", *_problems(node)]
        for card in node["devices"]:
            what = card["id"], card["model"], card["mode"] or "-", _place(card), _health(card)
            free = f"{card['free_memory_mib']} / {card['memory_mib']}", card["free_cores"], card["free_slots"]
            if card["fault"]:
                free = f"0 / {card['memory_mib']}", 0, 0
            pods = ",".join(card["pods"])
            rows.append(
                (node["name"], *what, card["booked_memory_mib"], _used(card), *free, card["foreign_memory_mib"], pods)
            )
            notes += (f"{card['id']} {note}" for note in _notes(card))
    return [*aligned(rows), "", *map(printable, notes)]


def _bars(nodes: list[Json]) -> list[str]:
    width, lines = shutil.get_terminal_size().columns, []
    for node in nodes:
        lines.append(f"{_styled(printable(node['name']), '1')}  {printable(_largest(node))}")
        lines += (_styled(f"  {printable(problem)}", "31") for problem in _problems(node))
        rows = [
            (f"  {card['index']}", card["model"], card["mode"], _bar(card), _figures(card), _place(card))
            for card in node["devices"]
        ]
        for card, line in zip(node["devices"], aligned(rows), strict=True):
            colour = "31" if _health(card) != "ok" else "33" if not card["free_memory_mib"] else "32"
            lines.append(re.sub("[█▒·]{2,}", _styled(r"\g<0>", colour), line))
            holders = ", ".join(f"{each['pod']} {each['memory_mib']}/{each['cores']}" for each in card["holders"])
            for note in filter(None, (holders, *_notes(card))):
                text = f"     {printable(note)}"
                lines.append(_styled(text if len(text) <= width else f"{text[: width - 1]}…", "2"))
    return [*lines, "", "█ used  ▒ booked  · free   Each pod has MiB/cores."]


def _bar(card: Json) -> str:
    size = card["memory_mib"]
    taken = (size - card["free_memory_mib"]) / size if size else float(not card["free_slots"])
    used = min(round(_BAR_CELLS * (card["used_memory_mib"] or 0) / (size or 1)), _BAR_CELLS)
    return ("█" * used).ljust(max(round(_BAR_CELLS * taken), bool(taken)), "▒").ljust(_BAR_CELLS, "·")


def _figures(card: Json) -> str:
    if card["fault"]:
        return "withdrawn"
    if not card["memory_mib"]:
        return "free" if card["free_slots"] else "taken"
    return f"{card['free_memory_mib']:>6} / {card['memory_mib']} MiB, {card['free_cores']:>3} cores free"


def _styled(text: str, code: str) -> str:
    return text if os.environ.get("NO_COLOR") else f"\x1b[{code}m{text}\x1b[0m"


def _largest(node: Json) -> str:
    largest = node["largest"]
    if not largest["memory_mib"]:
        return "no request fits"
    size = (
        f"slice {largest['profile']}"
        if largest["profile"]
        else f"{largest['memory_mib']} MiB with {largest['cores']} cores"
    )
    return f"the largest request that fits is {size}; {counted(largest['idle_cards'], 'idle card')}"


def _problems(node: Json) -> list[str]:
    return [f"{node['name']} takes no new pods: {problem}" for problem in node["problems"]]


def _notes(card: Json) -> list[str]:
    notes = [f"has slice {e['profile']} at {e['start']}: {e['state']} {e['pod']}".rstrip() for e in card["slices"]]
    return notes + [f"takes no new pods: {card['fault'] or 'it is cordoned'}"] * (_health(card) != "ok")


def _health(card: Json) -> str:
    return "failed" if card["fault"] else "cordoned" if card["cordoned"] else "ok"


def _used(card: Json) -> object:
    return "-" if card["used_memory_mib"] is None else card["used_memory_mib"]


def _place(card: Json) -> str:
    return ",".join(f"{name}={card['topology'][name]}" for name in ("link", "numa") if name in card["topology"]) or "-"


def _namespaces(namespaces: list[Json]) -> list[str]:
    def quotas(namespace: Json) -> str:
        if namespace["quotas"] is None:
            return "not readable"
        standings = (f"{e['resource'].rpartition('/')[2]} {e['used']} / {e['limit']}" for e in namespace["quotas"])
        return ", ".join(standings) or "none"

    rows = [(each["name"], each["pods"], each["memory_mib"], each["cores"], quotas(each)) for each in namespaces]
    return ["", *aligned([("NAMESPACE", "PODS", "MIB", "CORES", "QUOTA"), *rows])] if rows else []
