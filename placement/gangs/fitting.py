"""Fitting a whole crew: in which rack, on which model, and at whose cost."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from placement.gangs.crew import Crew, alike_groups
from placement.gangs.domains import Domains
from placement.gangs.filling import Filler, MakeWay
from placement.gangs.hosts import find_hosts
from placement.gangs.neighbours import Neighbours
from placement.gangs.room import Room
from placement.ledger.draft import Draft
from placement.state.occupants import Occupant
from placement.steps import Steps
from placement.victims.job import Member
from protocol.gangs.ranks import Rank, exclusive_level, rank_of
from protocol.gangs.wishes import HOST
from protocol.refusals import Refusal

MayGo = Callable[[Occupant], bool]

_MOST_TRIED_DOMAINS = 32
_MOST_SEARCHED_FOR_VICTIMS = 8
_MOST_RECONSIDERED_VICTIMS = 32


class Fit(NamedTuple):
    draft: Draft
    hosts: Mapping[str, str]
    """By UID, the nodes of the members that ask for no device."""


class Miss(NamedTuple):
    fitted: int
    why: str

    def headline(self, crew: Crew) -> str:
        """It follows the gang's name."""
        started = f"{len(crew.started)} started earlier" if crew.started else "none started"
        return f"waits: {self.fitted} of {len(crew.members)} fit; {started}"


class _Demand(NamedTuple):
    """Of members that are alike."""

    members: int
    room: Room

    def spare_on(self, names: Collection[str]) -> int:
        return sum(self.room.get(name, 0) for name in names) - self.members


class GangFit:
    """Each method leaves the draft that it is given as it is."""

    def __init__(self, crew: Crew, draft: Draft) -> None:
        self._crew = crew
        self._base = draft
        self._domains = Domains(draft.books)
        self._neighbours = Neighbours(self._domains, crew.members)
        self._settled = {uid: each for uid, each in crew.started.items() if draft.books.booking(uid)}
        settled_nodes = {member.node for member in self._settled.values()}
        self._filler = Filler(
            self._domains, self._neighbours, settled=settled_nodes, leaves_room=crew.standing.are_leaders_alone
        )
        self._settled_nodes = settled_nodes

    def on_free_room(self) -> Steps[Fit | None]:
        return self._on(self._base)

    def with_victims(self, make_way: MakeWay, may_go: MayGo) -> Steps[Fit | None]:
        """The way with the fewest victims among those tried, less any that the others make needless."""
        best: Draft | None = None
        for names in (yield from self._most_promising(self._allowed_nodes(), self._crew.wishes.within, may_go)):
            draft = yield from self._in_segments(self._base, names, make_way, may_go)
            if draft and (best is None or len(draft.removed) < len(best.removed)):
                best = draft
        fit = (yield from self._with_hosts(best)) if best else None
        return (yield from self._without_needless_victims(fit)) if fit else None

    def miss(self) -> Steps[Miss]:
        """For a crew that does not fit: how many would, and why not the next."""
        crew, wishes, names = self._crew, self._crew.wishes, self._allowed_nodes()
        where = ""
        if wishes.within:
            demands = yield from self._demands(self._base, crew.with_devices, names)
            parts = self._domains_of(names, wishes.within)
            if not parts:
                return Miss(0, f"no node with devices has the label {wishes.within}")
            names = max(parts, key=lambda part: sum(min(demand.spare_on(part), 0) for demand in demands))
            where = f" within one {wishes.within}"
        draft = yield from self._filler.fill(self._base, crew.with_devices, names, goes_on=True)
        assert draft is not None
        hosts = yield from find_hosts(draft, crew.without_devices, self._neighbours)
        fitted = len(draft.places) + len(hosts)
        for member in crew.members:
            if member.pod.metadata.uid not in draft.places and member.pod.metadata.uid not in hosts:
                return Miss(
                    fitted, f"for pod {member.pod.metadata.name}{where}, {(yield from _why(draft, member, names))}"
                )
        if wishes.segment:
            return Miss(fitted, f"but not with each {wishes.segment} ranks within one {wishes.segment_within}")
        return Miss(fitted, "room has only just come free")

    def _on(self, base: Draft) -> Steps[Fit | None]:
        names = self._allowed_nodes()
        demands = yield from self._demands(base, self._crew.with_devices, names)
        for places in self._places_by_closeness(names):
            yield
            for candidate in self._candidates(places, demands):
                draft = yield from self._in_segments(base, candidate)
                if draft and (fit := (yield from self._with_hosts(draft))):
                    return fit
        return None

    # Where to try

    def _allowed_nodes(self) -> list[str]:
        """Replacements return to their gang's domain."""
        names, within = list(self._base.books.nodes), self._crew.wishes.within
        return self._domains.beside(self._settled_nodes, names, within) if within and self._settled_nodes else names

    def _places_by_closeness(self, names: list[str]) -> Iterator[list[list[str]]]:
        """The domains of `near`, then those of each wider level, and last those of `within`, or else all nodes."""
        within, near, levels = self._crew.wishes.within, self._crew.wishes.near, [*self._crew.levels, HOST]
        widest = self._domains_of(names, within) if within else [names]
        wider = levels[: levels.index(near)] if near in levels else []
        for level in [near, *reversed(wider)] if near else ():
            if level == within:
                break
            parts = [part for own in widest for part in self._domains_of(own, level)]
            yield [part for part in parts if not self._settled_nodes or self._holds_settled(part, level)]
        yield widest

    def _holds_settled(self, part: list[str], level: str) -> bool:
        return bool(self._domains.beside(self._settled_nodes, part[:1], level))

    def _domains_of(self, names: Collection[str], level: str) -> list[list[str]]:
        return [part for value, part in self._domains.split(names, level).items() if value is not None]

    def _candidates(self, places: list[list[str]], demands: Sequence[_Demand]) -> Iterator[list[str]]:
        """Those that may hold the crew: of one model first, and the fullest first."""
        by_model = [self._domains.by_model(place) for place in places]
        of_one_model = [part for parts in by_model for part in parts]
        mixed = [place for place, parts in zip(places, by_model, strict=True) if len(parts) != 1]
        for parts in (of_one_model, mixed):
            yield from islice(self._fullest_first(parts, demands, self._settled_nodes), _MOST_TRIED_DOMAINS)

    def _fullest_first(self, parts: list[list[str]], demands: Sequence[_Demand], used: set[str]) -> list[list[str]]:
        ranked = []
        for part in parts:
            spares = [demand.spare_on(part) for demand in demands]
            if min(spares, default=0) >= 0:
                ranked.append((used.isdisjoint(part), spares, part))
        return [part for *_, part in sorted(ranked, reverse=self._crew.standing.are_leaders_alone)]

    def _demands(self, draft: Draft, members: Sequence[Member], names: Collection[str]) -> Steps[list[_Demand]]:
        demands = []
        for group in alike_groups(members):
            demands.append(_Demand(len(group), self._filler.room(draft, group, names)))
            yield
        return demands

    def _most_promising(self, names: list[str], level: str, may_go: MayGo) -> Steps[list[list[str]]]:
        """The domains with the most devices that are idle, or held by pods that may go."""
        if not level:
            return [names]
        books, scores = self._base.books, {}
        for name in names:
            kept = {
                card
                for pod in books.occupants_on(name)
                if pod.booking and not may_go(pod)
                for card in pod.booking.loads
            }
            scores[name] = len(books.nodes[name].inventory.devices) - len(kept) if name in books.nodes else 0
            yield
        parts = sorted(self._domains_of(names, level), key=lambda part: -sum(scores[name] for name in part))
        return parts[:_MOST_SEARCHED_FOR_VICTIMS]

    # Placing

    def _in_segments(
        self, base: Draft, names: list[str], make_way: MakeWay | None = None, may_go: MayGo = lambda pod: False
    ) -> Steps[Draft | None]:
        wishes = self._crew.wishes
        if not wishes.segment:
            return (yield from self._fill(base, self._crew.with_devices, names, make_way))
        draft = base
        for members, siblings in self._segments():
            allowed = self._domains.beside(siblings, names, wishes.segment_within) if siblings else names
            demands = yield from self._demands(draft, members, allowed)
            used = {place.booking.node for place in draft.places.values()}
            parts = self._fullest_first(self._domains_of(allowed, wishes.segment_within), demands, used)
            filled = yield from self._first_filled(draft, members, parts[:_MOST_TRIED_DOMAINS], None)
            if filled is None and make_way:
                parts = yield from self._most_promising(allowed, wishes.segment_within, may_go)
                filled = yield from self._first_filled(draft, members, parts, make_way)
            if filled is None:
                return None
            draft = filled
        return draft

    def _segments(self) -> Iterator[tuple[list[Member], list[str]]]:
        """Each one's members that are to be placed, and the nodes of those that run."""
        everyone: list[tuple[Rank, Member | str]] = [(each.rank, each.node) for each in self._settled.values()]
        everyone += [(rank_of(member.pod), member) for member in self._crew.with_devices]
        by_rank = [each for _, each in sorted(everyone, key=lambda pair: pair[0])]
        size = self._crew.wishes.segment
        for first in range(0, len(by_rank), size):
            segment = by_rank[first : first + size]
            if members := [each for each in segment if isinstance(each, Member)]:
                yield members, [each for each in segment if isinstance(each, str)]

    def _first_filled(
        self, draft: Draft, members: Sequence[Member], parts: list[list[str]], make_way: MakeWay | None
    ) -> Steps[Draft | None]:
        for part in parts:
            if filled := (yield from self._fill(draft, members, part, make_way)):
                return filled
        return None

    def _fill(
        self, draft: Draft, members: Sequence[Member], names: list[str], make_way: MakeWay | None
    ) -> Steps[Draft | None]:
        near, levels = self._crew.wishes.near, list(self._crew.levels)
        if members and self._crew.standing.are_leaders_alone:
            near = exclusive_level(members[0].pod) or near
        down_to_near = levels[: levels.index(near) + 1] if near in levels else [near]
        return self._filler.fill(draft, members, names, levels=down_to_near if near else (), make_way=make_way)

    def _with_hosts(self, draft: Draft) -> Steps[Fit | None]:
        self._neighbours.reset(draft.places)
        hosts = yield from find_hosts(draft, self._crew.without_devices, self._neighbours)
        return Fit(draft, hosts) if len(hosts) == len(self._crew.without_devices) else None

    def _without_needless_victims(self, fit: Fit) -> Steps[Fit]:
        """Members take the cheapest room in turn, and a later one's victim may leave enough for an earlier one."""
        books = self._base.books
        together: dict[object, set[str]] = {}
        for uid, victim in sorted(fit.draft.removed.items(), key=lambda item: -item[1].priority):
            gang = books.gangs.of(uid)
            if not victim.is_leaving:
                together.setdefault(gang.key if gang else uid, set()).add(uid)
        for spared in islice(together.values(), _MOST_RECONSIDERED_VICTIMS if len(together) > 1 else 0):
            base = self._base.fork()
            for uid in fit.draft.removed.keys() - spared:
                base.remove(uid)
                yield
            fit = (yield from self._on(base)) or fit
        return fit


def _why(draft: Draft, member: Member, names: Collection[str]) -> Steps[str]:
    if member.nodes is not None and not member.nodes:
        return "kube-scheduler accepts no node; see that pod's events"
    if member.fitter.demand.empty:
        return "no node that it may take has the CPU and memory left"
    offered = {name for name in names if member.nodes is None or name in member.nodes}
    outcome = yield from draft.fork().placing(member.pod, member.fitter, offered)
    return (
        str(outcome) if isinstance(outcome, Refusal) else "its affinity or anti-affinity to the others leaves no node"
    )
