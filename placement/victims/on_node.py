"""The cheapest pods to evict from one node, so that a pod fits there."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, islice
from typing import NamedTuple

from placement.state.occupants import Occupant
from placement.steps import Steps

MAX_TRIED_SETS = 256

Pods = Sequence[Occupant]
Price = tuple[float, ...]


class Trial(NamedTuple):
    """One node's question."""

    fits_without: Callable[[Pods], bool]
    """Whether the pod would fit, were these gone."""
    cost: Callable[[Pods], Price]


def cheapest_victims(trial: Trial, candidates: Pods) -> Steps[Pods | None]:
    """No victim of the set can be spared. It is the cheapest unless that takes more than MAX_TRIED_SETS to find."""
    if not trial.fits_without(candidates):
        return None
    # The dearest is spared first, and the largest last, since one large victim spares several small ones.
    best: Pods = sorted(candidates, key=lambda pod: (-trial.cost([pod])[0], pod.memory_mib, pod.uid))
    everyone = best
    for group in _groups(everyone):
        if group is everyone or trial.fits_without(group):
            needed = yield from without_spare_ones(trial.fits_without, group)
            best = min(best, needed, key=trial.cost)
    for cheaper in _cheaper_sets(trial, everyone, than=best):
        if trial.fits_without(cheaper):
            return cheaper
        yield
    return best


def without_spare_ones(fits_without: Callable[[Pods], bool], victims: Pods) -> Steps[Pods]:
    """Spares each in turn, if the rest will do."""
    needed = list(victims)
    for victim in victims:
        rest = [other for other in needed if other is not victim]
        if fits_without(rest):
            needed = rest
        yield
    return needed


def _groups(candidates: Pods) -> Iterator[Pods]:
    """All of them, and then those of each device."""
    yield candidates
    by_device: dict[str, list[Occupant]] = {}
    for candidate in candidates:
        for device_id in candidate.booking.loads if candidate.booking else ():
            by_device.setdefault(device_id, []).append(candidate)
    for _, group in sorted(by_device.items()):
        if len(group) < len(candidates):
            yield group


def _cheaper_sets(trial: Trial, candidates: Pods, *, than: Pods) -> list[Pods]:
    """Among the first MAX_TRIED_SETS that are no larger. The cheapest comes first."""
    price = trial.cost(than)
    no_graver = [candidate for candidate in candidates if trial.cost([candidate])[0] <= price[0]]
    sets = (chosen for size in range(1, len(than) + 1) for chosen in combinations(no_graver, size))
    cheaper: list[Pods] = [chosen for chosen in islice(sets, MAX_TRIED_SETS) if trial.cost(chosen) < price]
    return sorted(cheaper, key=trial.cost)
