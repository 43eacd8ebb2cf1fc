"""Which Xid errors withdraw a card, and for how long."""

from collections.abc import Callable
from dataclasses import dataclass

from protocol.errors import InputError, quoted
from protocol.text import comma_list

FIRST_QUARANTINE_S = 30.0
LONGEST_QUARANTINE_S = 3600.0

_APPLICATION_XIDS = frozenset({13, 31, 43, 45, 68, 109})


@dataclass(frozen=True)
class XidRules:
    ignored: frozenset[int] = _APPLICATION_XIDS
    off: bool = False

    @classmethod
    def parse(cls, *, disable: str, enable: str) -> "XidRules":
        """From the values of DP_DISABLE_HEALTHCHECKS and DP_ENABLE_HEALTHCHECKS."""
        disable_all, disabled = _xid_list("DP_DISABLE_HEALTHCHECKS", disable)
        enable_all, enabled = _xid_list("DP_ENABLE_HEALTHCHECKS", enable)
        if enable_all:
            return cls(frozenset())
        return cls((_APPLICATION_XIDS | disabled) - enabled, off=disable_all)

    def is_critical(self, xid: int) -> bool:
        return not self.off and xid not in self.ignored


def _xid_list(variable: str, text: str) -> tuple[bool, frozenset[int]]:
    items = {item.lower() for item in comma_list(text)}
    numbers = items - {"all", "xids"}
    for item in numbers:
        if not item.isdecimal():
            raise InputError(f"{variable} has {quoted(item)}; give `all`, or Xid numbers separated by commas")
    return items != numbers, frozenset(map(int, numbers))


@dataclass
class _Sentence:
    xid: int
    length_s: float
    ends: float


class Quarantine:
    """Nothing announces that a card is well again. So it returns after a quiet spell, which doubles if it relapses."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._sentences: dict[str, _Sentence] = {}

    def report(self, uuid: str, xid: int) -> None:
        now = self._clock()
        earlier = self._sentences.get(uuid)
        if earlier is None or now > earlier.ends + LONGEST_QUARANTINE_S:
            length_s = FIRST_QUARANTINE_S
        elif now < earlier.ends:
            length_s = earlier.length_s
        else:
            length_s = min(2 * earlier.length_s, LONGEST_QUARANTINE_S)
        self._sentences[uuid] = _Sentence(xid, length_s, now + length_s)

    def fault(self, uuid: str, *, needs_reset: Callable[[], bool]) -> str:
        sentence = self._sentences.get(uuid)
        if sentence is None:
            return ""
        if self._clock() < sentence.ends:
            return f"critical error Xid {sentence.xid}"
        return f"critical error Xid {sentence.xid}; the card needs a reset" if needs_reset() else ""
