"""What is said of one pod. docs/reference/tools.md gives it as JSON."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, field

State = Literal["placed", "ended", "gated", "preempting", "waiting", "fits", "refused"]


class Answer(Struct):
    pod: str
    state: State
    summary: str
    """It follows the pod's name."""
    node: str = ""
    details: list[str] = field(default_factory=list)
    """Its devices; or the causes of its wait, each with its nodes."""
    notes: list[str] = field(default_factory=list)
    in_the_way: list[str] = field(default_factory=list)
    """The pods that hold the room that it needs."""
    change: str = ""
    warnings: list[str] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        yield from (f"Warning: {warning}" for warning in self.warnings)
        yield f"{self.pod} {self.summary}"
        yield from (f"  {detail}" for detail in self.details)
        yield from self.notes
        if self.change:
            yield f"The smallest change: {self.change}."
