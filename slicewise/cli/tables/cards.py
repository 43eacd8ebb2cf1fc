"""Each node with its cards, and each card with its pods, within a width."""

import os
import re
from collections.abc import Iterator

from protocol.devices import FOREIGN_MODE
from slicewise.cli.tables import words
from slicewise.cluster.report import Json
from slicewise.terminal import fitted, wrapped

_BAR_CELLS = 10
_SHORT_ID = 12
_BOLD, _FAINT, _RED, _GREEN, _YELLOW = "1", "2", "31", "32", "33"
_INDENT = "     "


class CardLines:
    def __init__(self, pods: list[Json], *, width: int, now_s: float, has_bars: bool) -> None:
        """`has_bars` is for a terminal, which gets colours and short ids too."""
        self._pods = {pod["pod"]: pod for pod in pods}
        self._width = width
        self._now_s = now_s
        self._has_bars = has_bars

    def of_nodes(self, nodes: list[Json]) -> list[str]:
        lines = [line for node in nodes for line in self._of_node(node)]
        return [*lines, "", "█ used  ▒ booked  · free"] if self._has_bars and nodes else lines

    def _of_node(self, node: Json) -> Iterator[str]:
        for line in wrapped(f"{node['name']}: {words.largest(node)}", self._width):
            yield self._styled(line, _BOLD)
        for problem in words.problems(node):
            yield from (self._styled(line, _RED) for line in wrapped(problem, self._width, indent="  "))
        for said in words.foreign_slices(node):
            yield from wrapped(said, self._width, indent="  ")
        rows = [self._row(node, card) for card in node["devices"]]
        for card, line in zip(node["devices"], fitted(rows, self._width, may_cut=(2, 1)), strict=True):
            # Only now, or it would upset the columns.
            yield re.sub("[█▒·]{2,}", self._styled(r"\g<0>", _colour(node, card)), line)
            holders = [self._holder_row(card, holder) for holder in card["holders"]]
            notes = [each for note in words.notes(card) for each in wrapped(note, self._width, indent=_INDENT)]
            for detail in (*fitted(holders, self._width, may_cut=(0,)), *notes):
                yield self._styled(detail, _FAINT)

    def _row(self, node: Json, card: Json) -> list[str]:
        index, mode, figures = f"  {card['index']}", card["mode"] or "-", _figures(node, card)
        if not self._has_bars:
            return [index, card["id"], card["model"], mode, figures]
        short_id, place = ("", "") if mode == FOREIGN_MODE else (card["id"][:_SHORT_ID], words.place(card))
        return [index, short_id, card["model"], mode, _bar(card), figures, place]

    def _holder_row(self, card: Json, holder: Json) -> list[str]:
        pod = self._pods.get(holder["pod"], {"devices": [], "created": None})
        used_mib = next((each["used_memory_mib"] for each in pod["devices"] if each["id"] == card["id"]), None)
        return [
            f"{_INDENT}{holder['pod']}",
            f"{holder['memory_mib']} MiB, {holder['cores']} cores" if holder["memory_mib"] else "all of it",
            "no use seen" if used_mib is None else f"uses {used_mib} MiB",
            f"age {words.age(pod, self._now_s)}",
        ]

    def _styled(self, text: str, code: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self._has_bars and not os.environ.get("NO_COLOR") else text


def _bar(card: Json) -> str:
    taken_part = _taken_part(card)
    taken_cells = max(round(_BAR_CELLS * taken_part), 1) if taken_part else 0
    used_cells = min(round(_BAR_CELLS * (card["used_memory_mib"] or 0) / (card["memory_mib"] or 1)), _BAR_CELLS)
    return ("█" * used_cells).ljust(taken_cells, "▒").ljust(_BAR_CELLS, "·")


def _is_full(card: Json) -> bool:
    """With no slot or core left, its free memory is of no use. A slice's cores are rounded, and tell nothing."""
    return not card["free_slots"] or (bool(card["cores"]) and not card["free_cores"] and not card["slices"])


def _taken_part(card: Json) -> float:
    size_mib: int = card["memory_mib"]
    free_mib: int = card["free_memory_mib"]
    if _is_full(card):
        return 1.0
    return (size_mib - free_mib) / size_mib if size_mib else 0.0


def _colour(node: Json, card: Json) -> str:
    if words.health(card) != "ok" or not node["schedulable"]:
        return _RED
    return _GREEN if _taken_part(card) < 1 else _YELLOW


def _figures(node: Json, card: Json) -> str:
    if words.health(card) != "ok":
        return words.health(card)
    if not node["schedulable"]:
        return "takes no pods"
    if not card["memory_mib"]:
        return "free" if card["free_slots"] else "taken"
    if _is_full(card):
        return "full"
    return f"{card['free_memory_mib']:>6} / {card['memory_mib']} MiB, {card['free_cores']:>3} cores free"
