"""Text for people. Names and messages come from the cluster, and may hold a terminal's control codes."""

from collections.abc import Sequence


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


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
