"""The first release's search for victims on one node, on top of today's."""

from collections.abc import Collection
from typing import NamedTuple

from placement.fit.fitter import Fitter
from placement.ledger.ledger import Ledger
from placement.steps import run_to_end
from placement.victims.on_node import MAX_TRIED_SETS, Pods, Trial, cheapest_victims
from protocol.refusals import Refusal

__all__ = ["MAX_TRIED_SETS", "Cost", "Eviction", "Search", "cheapest_eviction"]


class Cost(NamedTuple):
    """In the order in which they count."""

    highest_priority: float
    pods: int
    priorities: int
    memory_mib: int


class Eviction(NamedTuple):
    cost: Cost
    node: str
    victims: tuple[str, ...]
    leaving: tuple[str, ...]
    """Those of lower priority that are on their way out already."""


class Search(NamedTuple):
    uid: str
    fitter: Fitter
    priority: int
    protected: Collection[str]
    doomed: Collection[str]
    """The victims of others."""


def cheapest_eviction(ledger: Ledger, search: Search, name: str) -> Eviction | None:
    lower = [pod for pod in ledger.occupants_on(name) if pod.booking and pod.priority < search.priority]
    leaving = tuple(pod.uid for pod in lower if pod.is_leaving or pod.uid in search.doomed)
    candidates = [pod for pod in lower if pod.uid not in leaving and pod.uid not in search.protected]

    def fits_without(victims: Pods) -> bool:
        gone = {search.uid, *leaving, *(victim.uid for victim in victims)}
        return not isinstance(ledger.place(search.fitter, name, without=gone), Refusal)

    victims = run_to_end(cheapest_victims(Trial(fits_without, _cost), candidates)) if lower else None
    if victims is None:
        return None
    return Eviction(_cost(victims), name, tuple(victim.uid for victim in victims), leaving)


def _cost(victims: Pods) -> Cost:
    priorities = [victim.priority for victim in victims]
    memory_mib = sum(victim.memory_mib for victim in victims)
    return Cost(max(priorities, default=float("-inf")), len(victims), sum(priorities), memory_mib)
