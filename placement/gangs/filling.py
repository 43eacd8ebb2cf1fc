"""Placing some members on a given set of nodes: on the fewest, with consecutive ranks together."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec import structs

from placement.gangs.crew import alike_groups
from placement.gangs.domains import Domains
from placement.gangs.neighbours import Neighbours
from placement.gangs.room import Room, room_for
from placement.ledger.draft import Draft
from placement.steps import Steps
from placement.victims.job import Member
from protocol import keys
from protocol.refusals import Refusal

MakeWay = Callable[[Member, Draft], Steps[Draft | None]]
"""Gives a fork of the draft in which victims are removed, and the member is placed on one of its `nodes`."""

_MOST_SURVEYS_JOINED = 8
_MOST_ORDERS = 3


class _Terms(NamedTuple):
    names: Collection[str]
    levels: Sequence[str]
    make_way: MakeWay | None
    goes_on: bool


class Filler:
    def __init__(
        self, domains: Domains, neighbours: Neighbours, *, settled: Collection[str], leaves_room: bool
    ) -> None:
        """`settled` are the nodes where the gang runs already. With `leaves_room`, the roomiest come first."""
        self._domains = domains
        self._neighbours = neighbours
        self._settled = settled
        self._leaves_room = leaves_room

    def room(self, draft: Draft, group: Sequence[Member], names: Collection[str]) -> Room:
        """For members that are alike."""
        everywhere = room_for(draft.table, group[0].fitter)
        room = {name: everywhere[name] for name in names if name in everywhere}
        surveys = {id(member.nodes): member.nodes for member in group}
        offered = [nodes for nodes in surveys.values() if nodes is not None]
        if len(offered) < len(surveys) or len(offered) > _MOST_SURVEYS_JOINED:
            return room
        joined = set(chain.from_iterable(offered))
        return {name: count for name, count in room.items() if name in joined}

    def fill(
        self,
        draft: Draft,
        members: Sequence[Member],
        names: Collection[str],
        *,
        levels: Sequence[str] = (),
        make_way: MakeWay | None = None,
        goes_on: bool = False,
    ) -> Steps[Draft | None]:
        """A fork of the draft, or None at the first member that does not fit. With `goes_on`, such are left out."""
        groups = []
        for group in alike_groups(members):
            groups.append((group, self.room(draft, group, names)))
            yield
        groups.sort(key=lambda each: self._neighbours.follows(each[0][0].pod))
        for _ in range(_MOST_ORDERS):
            outcome = yield from self._in_turn(draft.fork(), groups, _Terms(names, levels, make_way, goes_on))
            if isinstance(outcome, Draft):
                return outcome
            if outcome == 0 or self._neighbours.follows(groups[outcome][0][0].pod):
                break
            groups.insert(0, groups.pop(outcome))  # The others may have taken room that only these can use.
        return None

    def _in_turn(self, draft: Draft, groups: Sequence[tuple[list[Member], Room]], terms: _Terms) -> Steps[Draft | int]:
        """Or the number of the first group that does not fit."""
        self._neighbours.reset(draft.places)
        for number, (group, room) in enumerate(groups):
            line = _Line(self._in_order(draft, room, len(group), terms.levels))
            for member in group:
                if keys.NODE_POLICY in member.pod.metadata.annotations:
                    yield from draft.placing(member.pod, member.fitter, self._allowed(member, room))
                else:
                    yield from self._first_fit(draft, member, line)
                if terms.make_way and member.pod.metadata.uid not in draft.places:
                    on_these = structs.replace(member, nodes=self._allowed(member, terms.names))
                    draft = (yield from terms.make_way(on_these, draft)) or draft
                if place := draft.places.get(member.pod.metadata.uid):
                    self._neighbours.add(member.pod, place.booking.node)
                elif not terms.goes_on:
                    return number
        return draft

    def _in_order(self, draft: Draft, room: Room, needed: int, levels: Sequence[str]) -> Iterator[str]:
        used = {*self._settled, *(place.booking.node for place in draft.places.values())}
        needed = sum(room.values()) + len(room) if self._leaves_room else needed
        troubled = [name for name in draft.books.last_choices() if name in room]
        well = {name: count for name, count in room.items() if name not in troubled} if troubled else room
        return chain(self._domains.in_order(well, needed, levels, used=used), troubled)

    def _first_fit(self, draft: Draft, member: Member, line: "_Line") -> Steps[None]:
        for name in line:
            yield
            if self._allows(member, name):
                if not isinstance(draft.place_on(member.pod, member.fitter, name), Refusal):
                    return
                line.strike_off(name)

    def _allowed(self, member: Member, names: Collection[str]) -> set[str]:
        return {name for name in names if self._allows(member, name)}

    def _allows(self, member: Member, name: str) -> bool:
        return (member.nodes is None or name in member.nodes) and self._neighbours.allow(member.pod, name)


class _Line:
    """Nodes in their order, worked out only as far as they are needed."""

    def __init__(self, names: Iterator[str]) -> None:
        self._to_come = names
        self._open: dict[str, None] = {}

    def __iter__(self) -> Iterator[str]:
        yield from list(self._open)
        for name in self._to_come:
            self._open[name] = None
            yield name

    def strike_off(self, name: str) -> None:
        del self._open[name]
