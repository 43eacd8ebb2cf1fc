"""The largest requests short of a pod's own that would fit now, found by asking the scheduler's own fit."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from msgspec import structs

from placement.fit.fitter import Fitter
from protocol.devices import MILLI_PER_CORE
from protocol.dra.shares import CORES, MEMORY
from protocol.requests import Request
from slicewise.cluster.view import Cluster

_TIE_BREAK = 1e-9


class Suggestion(NamedTuple):
    loss: float
    """The part of the request that it gives up. With two figures lowered, the sum of both parts."""
    text: str


class _Ceiling(NamedTuple):
    """It holds for each of the pod's containers."""

    cards: int
    cores: int
    memory_mib: int | None = None

    def applied_to(self, request: Request) -> Request:
        request = structs.replace(
            request,
            count=min(request.count, self.cards),
            profiles=request.profiles[-self.cards :],
            compute_milli=min(request.compute_milli, self.cores * MILLI_PER_CORE),
        )
        if self.memory_mib is None or request.profiles:
            return request
        memory_mib = min(request.memory_mib or self.memory_mib, self.memory_mib)
        return structs.replace(request, memory_mib=memory_mib, memory_percent=0)


class _Found(NamedTuple):
    figure: int
    node: str


def first_fit(cluster: Cluster, fitter: Fitter, node_names: Collection[str]) -> str:
    """Empty if it fits on none."""
    return next((name for name, _ in cluster.ledger.fits(fitter, set(node_names))), "")


def edited(fitter: Fitter, edit: Callable[[Request], Request]) -> Fitter:
    """Requests for devices that only go with the cards stay as they are."""
    claims = tuple(
        claim if claim.request.follows else claim._replace(request=edit(claim.request))
        for claim in fitter.demand.claims
    )
    # A vendor's plugin counts devices or their memory, and those counts would shrink with the request.
    families = (fitter.families[claim.request.family] for claim in claims)
    shrinking = {resource for family in families if family.is_third_party for resource in family.names.resources}
    counts = tuple((resource, count) for resource, count in fitter.demand.counts if resource not in shrinking)
    changed = Fitter(
        fitter.demand._replace(claims=claims, counts=counts), fitter.policy, fitter.families, fitter.account
    )
    return changed.behind(fitter.bars)


def smaller_requests(cluster: Cluster, fitter: Fitter, node_names: Collection[str]) -> list[Suggestion]:
    """The least loss comes first."""
    largest = fitter.shape.request
    if largest is None or largest.parts:
        return []
    search = _Search(cluster, fitter, largest, node_names)
    memory = search.other_profiles(largest.profiles[0]) if largest.profiles else search.less_memory()
    return sorted([*memory, *search.fewer_cores(), *search.fewer_cards(), *search.less_memory_and_cores()])


class _Search:
    def __init__(self, cluster: Cluster, fitter: Fitter, largest: Request, node_names: Collection[str]) -> None:
        self._cluster = cluster
        self._fitter = fitter
        self._node_names = node_names

        names = fitter.families[largest.family].names
        self._figures = fitter.families[largest.family].figures(largest)
        self._count_name = _short(names.count_resource)
        self._memory_name = _short(names.memory_resource)
        self._cores_name = _short(names.cores_resource)
        self._unit_mib, self._unit_name = names.memory_unit_mib, ""
        if largest.rule:  # In the words of a DRA claim.
            self._count_name, self._memory_name, self._cores_name = "count", MEMORY, CORES
            self._unit_mib, self._unit_name = 1, "Mi"

        requests = [claim.request for claim in fitter.demand.claims if not claim.request.follows]
        card_sizes = (kind.capacity.memory_mib for kind in cluster.kinds if kind.family == largest.family)
        self._card_mib = max(card_sizes, default=0)
        self._asked_mib = max(
            request.memory_mib or self._card_mib * request.memory_percent // 100 for request in requests
        )
        self._asked_cores = max(request.compute_milli for request in requests) // MILLI_PER_CORE
        self._asked_cards = largest.count

    def other_profiles(self, asked: str) -> Iterator[Suggestion]:
        sizes = {
            (profile.memory_mib, profile.name)
            for kind in self._cluster.kinds
            for profile in kind.profiles
            if "+" not in profile.name
        }
        asked_mib = max((size_mib for size_mib, name in sizes if name == asked), default=self._card_mib)
        for size_mib, name in sizes:
            if node := self._fits_on(partial(_with_profile, name)):
                yield Suggestion(abs(1 - size_mib / (asked_mib or 1)), f"profile {name} fits now on {node}")

    def less_memory(self) -> Iterator[Suggestion]:
        if units := self._most_memory_units(cores=self._asked_cores):
            loss = 1 - units.figure * self._unit_mib / self._asked_mib
            yield Suggestion(loss, f"{self._memory_name} {units.figure}{self._unit_name} fits now on {units.node}")

    def fewer_cores(self) -> Iterator[Suggestion]:
        some_cores = _among(range(self._asked_cores), self._figures.cores)
        if cores := self._highest(some_cores, lambda cores: _Ceiling(self._asked_cards, cores)):
            loss = 1 - cores.figure / self._asked_cores
            yield Suggestion(loss, f"{self._cores_name} {cores.figure} fits now on {cores.node}")

    def fewer_cards(self) -> Iterator[Suggestion]:
        some_counts = _among(range(1, self._asked_cards), self._figures.counts)
        if cards := self._highest(some_counts, lambda cards: _Ceiling(cards, self._asked_cores)):
            loss = 1 - cards.figure / self._asked_cards
            yield Suggestion(loss, f"{self._count_name} {cards.figure} fits now on {cards.node}")

    def less_memory_and_cores(self) -> Iterator[Suggestion]:
        """The most memory that fits at all, and then the most cores that go with it."""
        units = self._most_memory_units(cores=0) if self._asked_cores and self._figures.cores != () else None
        if units is None:
            return
        memory_mib = units.figure * self._unit_mib
        some_cores = range(1, self._asked_cores + 1)
        cores = self._highest(some_cores, lambda cores: _Ceiling(self._asked_cards, cores, memory_mib))
        cores = cores or _Found(0, units.node)
        if cores.figure in _among(range(self._asked_cores), self._figures.cores):
            loss = 2 - memory_mib / self._asked_mib - cores.figure / self._asked_cores
            figures = f"{self._memory_name} {units.figure}{self._unit_name} with {self._cores_name} {cores.figure}"
            yield Suggestion(loss + _TIE_BREAK, f"{figures} fits now on {cores.node}")

    def _most_memory_units(self, *, cores: int) -> _Found | None:
        sizes_mib = self._figures.memory_mib
        sizes = None if sizes_mib is None else [size_mib // self._unit_mib for size_mib in sizes_mib]
        some_units = _among(range(1, self._asked_mib // self._unit_mib + 1), sizes)
        return self._highest(some_units, lambda units: _Ceiling(self._asked_cards, cores, units * self._unit_mib))

    def _highest(self, figures: Sequence[int], ceiling_for: Callable[[int], _Ceiling]) -> _Found | None:
        @cache
        def node_for(figure: int) -> str:
            return self._fits_on(ceiling_for(figure).applied_to)

        how_many_fit = bisect_left(figures, True, key=lambda figure: not node_for(figure))
        if not how_many_fit:
            return None
        highest = figures[how_many_fit - 1]
        return _Found(highest, node_for(highest))

    def _fits_on(self, edit: Callable[[Request], Request]) -> str:
        return first_fit(self._cluster, edited(self._fitter, edit), self._node_names)


def _among(figures: range, allowed: Sequence[int] | None) -> Sequence[int]:
    return figures if allowed is None else [figure for figure in allowed if figure in figures]


def _with_profile(profile: str, request: Request) -> Request:
    return structs.replace(request, profiles=(profile,) * len(request.profiles))


def _short(resource: str) -> str:
    _, _, name = resource.rpartition("/")
    return name
