"""How near each card is to being free, as arrays in the shape of the room table's."""

import math

import numpy as np

from placement.ledger.books import Books
from placement.ledger.records import uid_of_key
from placement.steps import Steps
from protocol.queues.cards import charge_on

_NO_STAMP = -1


class Outlook:
    """A pod that is leaving, or is marked as backfill, is in nobody's way. Times are in seconds since 1970."""

    def __init__(self, books: Books) -> None:
        self._books = books
        self._start_over((0, 0))

    def _start_over(self, shape: tuple[int, ...]) -> None:
        self.load = np.zeros(shape, dtype=np.int64)
        """In thousandths of the card, like `protected`."""
        self.protected = np.zeros(shape, dtype=np.int64)
        self.first_start_s = np.zeros(shape)
        self.last_deadline_s = np.zeros(shape)
        self.has_open_end = np.zeros(shape, dtype=np.bool_)
        """Whether a pod there has no deadline."""
        self._stamps = np.full(shape[1], _NO_STAMP, dtype=np.int64)

    def forget(self, name: str) -> None:
        """For a change that the table does not see, such as a pod's start time."""
        column = self._books.finder.table.columns.get(name)
        if column is not None and column < len(self._stamps):
            self._stamps[column] = _NO_STAMP

    def catching_up(self, now_s: float) -> Steps[None]:
        """It is up to date when it returns."""
        for column in self._stale():
            if column < len(self._stamps):
                self._read(column, now_s)
            yield
        for column in self._stale():
            self._read(column, now_s)

    def _stale(self) -> list[int]:
        table = self._books.finder.table
        if self.load.shape != table.memory.shape:
            self._start_over(table.memory.shape)
        width = len(table.names)
        stale: list[int] = np.flatnonzero(self._stamps[:width] != table.stamps[:width]).tolist()
        return stale

    def _read(self, column: int, now_s: float) -> None:
        table, depth = self._books.finder.table, len(self.load)
        self._stamps[column] = table.stamps[column]
        loads, protected, deadlines, open_ends = [0] * depth, [0] * depth, [0.0] * depth, [False] * depth
        starts = [math.inf] * depth
        node = self._books.nodes.get(table.names[column])
        for key, booking in node.bookings.items() if node else ():
            assert node
            if booking.is_leaving or booking.ticket.is_backfill:
                continue
            occupant = self._books.occupants.get(uid_of_key(key))
            started_s = occupant.started_s if occupant else now_s
            for device_id, load in booking.loads.items():
                row = node.inventory.rows.get(device_id, depth)
                if row >= depth:
                    continue
                charge = charge_on(node.inventory.devices[row].kind, load)
                loads[row] += charge
                if booking.ticket.is_protected:
                    protected[row] += charge
                starts[row] = min(starts[row], started_s)
                if booking.ticket.deadline_s:
                    deadlines[row] = max(deadlines[row], started_s + booking.ticket.deadline_s)
                else:
                    open_ends[row] = True
        self.load[:, column], self.protected[:, column], self.first_start_s[:, column] = loads, protected, starts
        self.last_deadline_s[:, column], self.has_open_end[:, column] = deadlines, open_ends
