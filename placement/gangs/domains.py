"""Nodes by rack, block and model."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from placement.gangs.room import Room
from placement.ledger.books import Books
from protocol.gangs.wishes import HOST


class Domains:
    def __init__(self, books: Books) -> None:
        self._books = books

    def of(self, name: str, level: str) -> str | None:
        """None if the node lacks the label."""
        if level == HOST:
            return name
        rules = self._books.rules_of(name)
        return rules.metadata.labels.get(level) if rules else None

    def split(self, names: Iterable[str], level: str) -> dict[str | None, list[str]]:
        by_value: dict[str | None, list[str]] = {}
        for name in names:
            by_value.setdefault(self.of(name, level), []).append(name)
        return by_value

    def beside(self, others: Iterable[str], names: Iterable[str], level: str) -> list[str]:
        """Those of `names` that share a domain with one of the others."""
        values = {self.of(name, level) for name in others} - {None}
        return [name for name in names if self.of(name, level) in values]

    def by_model(self, names: Iterable[str]) -> list[list[str]]:
        groups: dict[int, list[str]] = {}
        table = self._books.finder.table
        kind_ids = table.card_kind_ids.tolist()
        for name in names:
            if name in table.columns:
                groups.setdefault(kind_ids[table.columns[name]], []).append(name)
        by_name: dict[str, list[str]] = {}
        for kind_id, own in groups.items():
            by_name.setdefault(table.kinds[kind_id].model if table.kinds else "", []).extend(own)
        return list(by_name.values())

    def in_order(self, room: Room, needed: int, levels: Sequence[str], *, used: Collection[str]) -> Iterator[str]:
        """So that filling them in turn takes the fewest domains of each level, and then the fewest nodes.

        Domains that the gang has `used` come first. After them, the fullest that holds the rest; or else the roomiest.
        """
        yield from self._ordered(list(room), room, needed, [*levels, HOST], used)

    def _ordered(
        self, names: list[str], room: Room, needed: int, levels: Sequence[str], used: Collection[str]
    ) -> Iterator[str]:
        if not levels:
            yield from names
            return
        parts = self.split(names, levels[0])
        sizes = {value: sum(room[name] for name in own) for value, own in parts.items()}
        begun = {self.of(name, levels[0]) for name in used}
        waiting = sorted(parts, key=lambda value: (value in begun, sizes[value]))  # The next is at the end.
        while waiting:
            place = len(waiting) - 1
            if waiting[place] not in begun and sizes[waiting[place]] >= needed:
                place = next(number for number, value in enumerate(waiting) if sizes[value] >= needed)
            value = waiting.pop(place)
            yield from self._ordered(parts[value], room, needed, levels[1:], used)
            needed = max(needed - sizes[value], 1)
