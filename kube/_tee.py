"""One watch that feeds several sinks."""

from collections.abc import Iterable
from typing import Generic

from kube.watch import Sink, Watched


class Tee(Generic[Watched]):
    """Each sink must bear being told to drop what it does not have."""

    def __init__(self, *sinks: Sink[Watched]) -> None:
        self._sinks = sinks

    def uids(self) -> Iterable[str]:
        return {uid for sink in self._sinks for uid in sink.uids()}

    def put(self, item: Watched) -> None:
        for sink in self._sinks:
            sink.put(item)

    def drop(self, uid: str) -> None:
        for sink in self._sinks:
            sink.drop(uid)
