"""Text for people. Names and messages come from the cluster, and may hold a terminal's control codes."""

import textwrap
from collections.abc import Sequence

import msgspec

_GAP = 2
_NARROWEST_COLUMN = 16


def printable(value: object) -> str:
    text = str(value)
    return text if text.isprintable() else "".join(map(_escaped, text))


def say(line: str) -> None:
    """At once, also into a pipe, since the next line may be minutes away."""
    print(printable(line), flush=True)


def _escaped(character: str) -> str:
    return character if character.isprintable() else ascii(character).strip("'")


def aligned(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def fitted(rows: Sequence[Sequence[object]], width: int, *, may_cut: Sequence[int]) -> list[str]:
    """Of the columns that may be cut, the widest gives way first. No other cell is ever cut."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    while cells and sum(widths) + _GAP * (len(widths) - 1) > width:
        widest = max(may_cut, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST_COLUMN:
            break
        widths[widest] -= 1
    return aligned([list(map(_without_middle, row, widths)) for row in cells])


def _without_middle(text: str, width: int) -> str:
    """Names of one workload differ at their end."""
    if len(text) <= width:
        return text
    tail = (width - 3) // 2
    return f"{text[: width - 3 - tail]}...{text[-tail:]}"


def wrapped(text: str, width: int, *, indent: str = "") -> list[str]:
    lines = textwrap.TextWrapper(width, indent, f"{indent}  ", break_on_hyphens=False)
    return lines.wrap(printable(text))


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value), indent=2).decode())


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
