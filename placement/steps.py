"""Long work as a generator that yields between nodes, so that its caller can let other work run meanwhile."""

from collections.abc import Generator
from typing import TypeAlias, TypeVar

__all__: list[str] = []

T = TypeVar("T")

Steps: TypeAlias = Generator[None, None, T]


def run_to_end(steps: Steps[T]) -> T:
    """For callers that have nothing else to do."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result
