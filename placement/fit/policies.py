"""The order in which cards are tried."""

from collections.abc import Callable
from functools import lru_cache

from placement.fit.sets import Option
from placement.state.fullness import fullness
from protocol.policy import CardRule, NodePolicy, Policy

CardKey = Callable[[Option], tuple[float, ...]]

# What a number is multiplied by in a sort key.
_LOW_FIRST = 1
_HIGH_FIRST = -1
_IGNORED = 0

_card_fullness = lru_cache(maxsize=1024)(fullness)  # Most cards are idle, or hold what many others do.


@lru_cache(maxsize=256)
def card_order(policy: Policy, *, same_numa: bool, low_numa_first: bool = False) -> CardKey:
    """A sort key: the smallest is tried first. Of cards that stand equal, the one with the highest index wins."""
    rules = _sorting_rules(policy, same_numa=same_numa)
    by_fullness = _fullness_direction(rules)
    by_numa = _IGNORED
    if CardRule.NUMA in rules:
        by_numa = _numa_direction(policy, same_numa=same_numa, low_numa_first=low_numa_first)
    numa_comes_first = rules[0] is CardRule.NUMA
    weights = policy.weights

    def key(option: Option) -> tuple[float, ...]:
        device = option.device
        load = by_fullness * _card_fullness(option.used, device.kind.capacity, weights)
        numa = by_numa * device.numa
        if numa_comes_first:
            return numa, load, -device.index
        return load, numa, -device.index

    return key


def _sorting_rules(policy: Policy, *, same_numa: bool) -> list[CardRule]:
    """The weightiest first."""
    rules: list[CardRule] = [rule for rule in policy.card if rule not in (CardRule.MUTEX, CardRule.TOPOLOGY)]
    if policy.node is NodePolicy.LEAST_WASTE:
        rules = [CardRule.BINPACK]  # It names one card itself, and packs the others.
    elif not rules:
        rules = [CardRule.SPREAD]
    if len(policy.card) == 1:
        rules.append(CardRule.NUMA)
    if same_numa:
        rules.insert(0, CardRule.NUMA)
    return rules


def _fullness_direction(rules: list[CardRule]) -> int:
    for rule in rules:
        if rule is CardRule.SPREAD:
            return _LOW_FIRST
        if rule is CardRule.BINPACK:
            return _HIGH_FIRST
    return _IGNORED


def _numa_direction(policy: Policy, *, same_numa: bool, low_numa_first: bool) -> int:
    if len(policy.card) != 1:
        return _HIGH_FIRST
    packs_one_numa_node = same_numa and policy.card == (CardRule.BINPACK,)
    return _LOW_FIRST if low_numa_first or packs_one_numa_node else _HIGH_FIRST
