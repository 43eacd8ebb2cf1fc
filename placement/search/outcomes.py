"""What the exact fit has said of one demand on each node, in five bytes a node."""

from collections.abc import Hashable, Mapping

import numpy as np

from placement.search.table import RoomTable
from protocol.refusals import Refusal

Outcome = Refusal | Mapping[str, int]
"""As if there were no quota, whose use changes with every pod. Where it fits, what it would count against one."""

UNKNOWN = -1

_BYTES_AN_OUTCOME = 300
_SPARE_OUTCOMES = 256


class Outcomes:
    def __init__(self, table: RoomTable) -> None:
        self.distinct: list[Outcome] = []
        self.ids = np.zeros(0, dtype=np.int32)
        """By column: a place in `distinct`, or UNKNOWN."""
        self.is_sure = np.zeros(0, dtype=np.bool_)
        """By column. Not of a refusal by a pass that had run out of tries, since another may find room."""
        self._table = table
        self._id_of: dict[Hashable, int] = {}
        self._as_of = 0  # What is known of a column holds unless its stamp is newer.

    @property
    def size_bytes(self) -> int:
        return self.ids.nbytes + self.is_sure.nbytes + len(self.distinct) * _BYTES_AN_OUTCOME

    @property
    def is_worth_keeping(self) -> bool:
        """Outcomes that no node has any more are never dropped one by one."""
        return 0 < len(self.distinct) <= len(self.ids) + _SPARE_OUTCOMES

    def forget_changed(self) -> None:
        stamps = self._table.stamps
        if more := len(stamps) - len(self.ids):
            self.ids = np.concatenate([self.ids, np.full(more, UNKNOWN, dtype=np.int32)])
            self.is_sure = np.concatenate([self.is_sure, np.zeros(more, dtype=np.bool_)])
        self.ids[stamps > self._as_of] = UNKNOWN
        self._as_of = self._table.newest_stamp

    def get(self, column: int, *, only_if_sure: bool) -> Outcome | None:
        if self._table.stamps[column] > self._as_of or self.ids[column] == UNKNOWN:
            return None
        if only_if_sure and not self.is_sure[column]:
            return None
        return self.distinct[int(self.ids[column])]

    def put(self, column: int, outcome: Outcome, *, is_sure: bool) -> None:
        if self._table.stamps[column] > self._as_of:
            return
        key = outcome if isinstance(outcome, Refusal) else tuple(outcome.items())
        outcome_id = self._id_of.setdefault(key, len(self.distinct))
        if outcome_id == len(self.distinct):
            self.distinct.append(outcome)
        self.ids[column], self.is_sure[column] = outcome_id, is_sure
