"""The room of a gang's lost members, kept until their controller has made the replacements."""

from msgspec import structs

from placement.ledger.draft import Draft
from placement.ledger.ledger import Ledger
from placement.ledger.records import Hold
from placement.state.gangs import Started
from protocol.booking import Booking
from protocol.refusals import Refusal
from scheduler.line.features import Line

_REASON = "GangMending"


class Vacancies:
    def __init__(self, ledger: Ledger, line: Line, *, last_s: float) -> None:
        self.unasked: dict[str, str] = {}
        """By UID, the names of the lost members that may have succeeded instead. The watch does not tell."""
        self._ledger = ledger
        self._line = line
        self._last_s = last_s
        self._lost: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._lost)

    def keep(self, uid: str, member: Started, booking: Booking) -> None:
        room = structs.replace(booking, partitions=(), problem="", is_leaving=False)
        self._ledger.put_hold(_key(uid), Hold(room, _REASON, member.host, self._ledger.clock() + self._last_s))
        self._lost.add(uid)
        self.unasked[uid] = member.name

    def set_aside(self, draft: Draft) -> None:
        for uid in self._lost:
            draft.set_hold_aside(_key(uid))

    def release(self, uid: str) -> None:
        self._ledger.unhold(_key(uid))
        self._lost.discard(uid)
        self.unasked.pop(uid, None)

    def release_all(self) -> None:
        for uid in list(self._lost):
            self.release(uid)

    def give_way(self) -> None:
        """To jobs of higher priority that could use them. Those that have lapsed are forgotten."""
        for uid in list(self._lost):
            hold = self._ledger.hold_of(_key(uid))
            if hold is None or self._is_wanted(hold):
                self.release(uid)

    def _is_wanted(self, hold: Hold) -> bool:
        fitters = {job.members[-1].fitter for job in self._line.jobs_above(hold.booking.priority)}
        keys = [_key(uid) for uid in self._lost]
        return any(not isinstance(self._ledger.place(each, hold.node, without=keys), Refusal) for each in fitters)


def _key(uid: str) -> str:
    return f"vacancy/{uid}"
