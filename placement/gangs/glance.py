"""A look at the counts alone, which is enough for most gangs that wait."""

from collections.abc import Collection

from placement.fit.fitter import Fitter
from placement.gangs.crew import Crew
from placement.gangs.room import copies_by_column
from placement.ledger.books import Books
from placement.state.quota import over_quota


class Glance:
    """Tells most gangs that they need not be fitted. For one round of the line, in which room only gets less."""

    def __init__(self, books: Books, changed_nodes: set[str]) -> None:
        self._books = books
        self._changed_nodes = changed_nodes
        self._known: dict[Fitter, tuple[int, bool]] = {}

    def note_changed(self, nodes: Collection[str]) -> None:
        """They include those that it knows of."""
        if len(nodes) > len(self._changed_nodes):
            self._changed_nodes, self._known = set(nodes), {}

    def may_fit(self, crew: Crew) -> bool:
        if any(self._look(fitter)[0] < count for fitter, count in crew.counts_by_fitter.items()):
            return False
        accounts = {fitter.account for fitter in crew.counts_by_fitter}
        return len(accounts) != 1 or not over_quota(self._books.quotas.allowances(accounts.pop()), crew.least_usage)

    def has_new_room(self, crew: Crew) -> bool:
        return any(self._look(fitter)[1] for fitter in crew.counts_by_fitter)

    def _look(self, fitter: Fitter) -> tuple[int, bool]:
        """Its copies in all, and whether any would go on a node that has changed."""
        if fitter not in self._known:
            table = self._books.finder.table
            copies = copies_by_column(table, fitter)
            changed = [table.columns[name] for name in self._changed_nodes if name in table.columns]
            self._known[fitter] = int(copies.sum()), bool(copies[changed].any())
        return self._known[fitter]
