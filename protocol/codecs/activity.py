"""How hard a pod works its cards, as its node has measured it. An unreadable or stale report means busy."""

from typing import Annotated, Literal

import msgspec

from protocol import keys
from protocol.errors import InputError
from protocol.objects import Pod
from protocol.text import INT32_MAX, decode_json

RENEWED_AFTER_S = 1800
"""The report of an idle pod is written again so often."""
_STALE_AFTER_S = 2 * RENEWED_AFTER_S + 600

_Count = Annotated[int, msgspec.Meta(ge=0, le=INT32_MAX)]
_Time = Annotated[int, msgspec.Meta(ge=0, lt=2**35)]


class Activity(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel", gc=False):
    """Times are in seconds since 1970."""

    version: Literal[1]
    at: _Time
    idle_since: _Time = 0
    used_milli: _Count | None = None
    """The compute that it has lately used, in thousandths of a card. None if the cards do not tell."""
    peak_mib: dict[str, _Count] | None = None
    """By container, the most that it has held of one card."""

    def idle_since_s(self, now_s: float) -> float | None:
        return self.idle_since if self.idle_since and now_s - self.at <= _STALE_AFTER_S else None


def encode_activity(activity: Activity) -> str:
    return msgspec.json.encode(activity, order="deterministic").decode()


def read_activity(pod: Pod) -> Activity | None:
    text = pod.metadata.annotations.get(keys.ACTIVITY)
    try:
        return decode_json(text, Activity, what="it") if text else None
    except InputError:
        return None
