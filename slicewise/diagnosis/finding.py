"""What each of the doctor's checks yields."""

from collections.abc import Sequence
from typing import NamedTuple

from slicewise.terminal import counted


class Finding(NamedTuple):
    problem: str
    cure: str


def some_nodes(names: Sequence[str]) -> str:
    return f"{counted(len(names), 'node')}, such as {names[0]}"
