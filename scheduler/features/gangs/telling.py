"""Why a gang waits, in kube-scheduler's message on each member and in events of our own."""

import re
from collections.abc import Collection, Iterable
from itertools import islice

from kube.events import EventWriter
from placement.state.gangs import GangKey
from protocol.objects import Metadata, Pod
from protocol.refusals import Reason, Refusal

_MOST_TOLD = 16


class Teller:
    def __init__(self, key: GangKey, events: EventWriter, *, settle_s: float) -> None:
        self._key = key
        self._events = events
        self._settle_s = settle_s
        self._why = "is being looked at"
        self._changed_s: float | None = None
        self._refused: dict[str, str] = {}
        """By UID, what each member was last refused with."""

    def set_reason(self, why: str, *, now_s: float) -> None:
        if _headline(why) != _headline(self._why):
            self._changed_s = now_s
        self._why = why

    def refuse(self, uid: str, why: str = "") -> Refusal:
        self._refused[uid] = why or self._why
        return Refusal(Reason.GANG, detail=f"gang {self._key.name} {why or self._why}")

    def forget(self, uid: str) -> None:
        self._refused.pop(uid, None)

    def take_refused(self, uids: Collection[str]) -> list[str]:
        return [uid for uid in uids if self._refused.pop(uid, None) is not None]

    def retell(self, pods: Iterable[Pod], *, now_s: float) -> list[str]:
        """Once the reason has settled. Returns who must be woken to hear it: not those who have only old numbers."""
        if self._changed_s is None or now_s - self._changed_s < self._settle_s:
            return []
        self._changed_s = None
        self.emit((pod.metadata for pod in pods), Reason.GANG.label, self._why, warning=True)
        kinds = {why: _kind(why) for why in {self._why, *self._refused.values()}}
        return [uid for uid, why in self._refused.items() if kinds[why] != kinds[self._why]]

    def emit(self, pods: Iterable[Metadata], reason: str, what: str, *, warning: bool = False) -> None:
        for pod in islice(pods, _MOST_TOLD):
            self._events.emit(pod, reason, f"gang {self._key.name} {what}", warning=warning)


def _headline(why: str) -> str:
    return why.partition(";")[0]


def _kind(why: str) -> str:
    return re.sub(r"\d+", "", _headline(why))
