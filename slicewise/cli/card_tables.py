"""The report of a cluster as lines of text: bars for a terminal, and a plain table for a pipe."""

import os
import re
import shutil
from collections.abc import Iterator

from slicewise.cluster.report import Json
from slicewise.terminal import aligned, counted, printable

_BAR_CELLS = 16
_BOLD, _FAINT, _RED, _GREEN, _YELLOW = "1", "2", "31", "32", "33"
_HEADINGS = (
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


def plain_table(nodes: list[Json]) -> list[str]:
    rows = [_plain_row(node, card) for node in nodes for card in node["devices"]]
    notes = []
    for node in nodes:
        notes += [f"{node['name']}: {_largest(node)}", *_problems(node)]
        notes += [f"{card['id']} {note}" for card in node["devices"] for note in _notes(card)]
    return [*aligned([_HEADINGS, *rows]), "", *map(printable, notes)]


def _plain_row(node: Json, card: Json) -> list[object]:
    def free(key: str) -> object:
        return 0 if card["fault"] else card[key]

    return [
        node["name"],
        card["id"],
        card["model"],
        card["mode"] or "-",
        _place(card),
        _health(card),
        card["booked_memory_mib"],
        "-" if card["used_memory_mib"] is None else card["used_memory_mib"],
        f"{free('free_memory_mib')} / {card['memory_mib']}",
        free("free_cores"),
        free("free_slots"),
        card["foreign_memory_mib"],
        ",".join(card["pods"]),
    ]


def bar_chart(nodes: list[Json]) -> list[str]:
    width = shutil.get_terminal_size().columns
    lines = [line for node in nodes for line in _node_with_bars(node, width)]
    return [*lines, "", "█ used  ▒ booked  · free   Each pod has MiB/cores."]


def _node_with_bars(node: Json, width: int) -> Iterator[str]:
    yield f"{_styled(printable(node['name']), _BOLD)}  {printable(_largest(node))}"
    for problem in _problems(node):
        yield _styled(f"  {printable(problem)}", _RED)
    rows = [
        (f"  {card['index']}", card["model"], card["mode"], _bar(card), _figures(card), _place(card))
        for card in node["devices"]
    ]
    for card, line in zip(node["devices"], aligned(rows), strict=True):
        yield re.sub("[█▒·]{2,}", _styled(r"\g<0>", _colour(card)), line)  # Only now, or it would upset the columns.
        holders = ", ".join(f"{holder['pod']} {holder['memory_mib']}/{holder['cores']}" for holder in card["holders"])
        for note in filter(None, (holders, *_notes(card))):
            yield _styled(_cut_to(width, f"     {printable(note)}"), _FAINT)


def _bar(card: Json) -> str:
    size_mib = card["memory_mib"]
    taken_part = _taken_part(card)
    taken_cells = max(round(_BAR_CELLS * taken_part), 1) if taken_part else 0
    used_cells = min(round(_BAR_CELLS * (card["used_memory_mib"] or 0) / (size_mib or 1)), _BAR_CELLS)
    return ("█" * used_cells).ljust(taken_cells, "▒").ljust(_BAR_CELLS, "·")


def _taken_part(card: Json) -> float:
    size_mib: int = card["memory_mib"]
    free_mib: int = card["free_memory_mib"]
    if size_mib:
        return (size_mib - free_mib) / size_mib
    return 0.0 if card["free_slots"] else 1.0


def _colour(card: Json) -> str:
    if _health(card) != "ok":
        return _RED
    return _GREEN if card["free_memory_mib"] else _YELLOW


def _figures(card: Json) -> str:
    if card["fault"]:
        return "withdrawn"
    if not card["memory_mib"]:
        return "free" if card["free_slots"] else "taken"
    return f"{card['free_memory_mib']:>6} / {card['memory_mib']} MiB, {card['free_cores']:>3} cores free"


def _styled(text: str, code: str) -> str:
    return text if os.environ.get("NO_COLOR") else f"\x1b[{code}m{text}\x1b[0m"


def _cut_to(width: int, text: str) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def _largest(node: Json) -> str:
    largest = node["largest"]
    if not largest["memory_mib"]:
        return "no request fits"
    if largest["profile"]:
        size = f"slice {largest['profile']}"
    else:
        size = f"{largest['memory_mib']} MiB with {largest['cores']} cores"
    return f"the largest request that fits is {size}; {counted(largest['idle_cards'], 'idle card')}"


def _problems(node: Json) -> list[str]:
    return [f"{node['name']} takes no new pods: {problem}" for problem in node["problems"]]


def _notes(card: Json) -> Iterator[str]:
    for instance in card["slices"]:
        yield f"has slice {instance['profile']} at {instance['start']}: {instance['state']} {instance['pod']}".rstrip()
    for share in card.get("held_for", ()):
        size = f"{share['memory_mib']} MiB and {share['cores']} cores" if share["memory_mib"] else "room"
        yield f"holds {size} for {share['pod']}, which waits"
    if card["fault"]:
        yield f"takes no new pods: {card['fault']}"
    if cordon := card.get("cordon"):
        yield f"takes no new pods: it is cordoned since {cordon['since']}: {cordon['reason'] or 'no reason was given'}"
    elif card["cordoned"]:
        yield "takes no new pods: it is cordoned"


def _health(card: Json) -> str:
    if card["fault"]:
        return "failed"
    return "cordoned" if card["cordoned"] else "ok"


def _place(card: Json) -> str:
    topology = card["topology"]
    return ",".join(f"{name}={topology[name]}" for name in ("link", "numa") if name in topology) or "-"


def namespace_table(namespaces: list[Json]) -> list[str]:
    if not namespaces:
        return []
    rows = [
        (namespace["name"], namespace["pods"], namespace["memory_mib"], namespace["cores"], _quotas(namespace))
        for namespace in namespaces
    ]
    return ["", *aligned([("NAMESPACE", "PODS", "MIB", "CORES", "QUOTA"), *rows])]


def _quotas(namespace: Json) -> str:
    if namespace["quotas"] is None:
        return "not readable"
    standings = []
    for quota in namespace["quotas"]:
        _, _, short_name = quota["resource"].rpartition("/")
        standings.append(f"{short_name} {quota['used']} / {quota['limit']}")
    return ", ".join(standings) or "none"
