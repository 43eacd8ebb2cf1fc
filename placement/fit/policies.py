"""Scores, and the order in which cards are tried."""

from collections.abc import Callable
from functools import lru_cache

from placement.fit.sets import Option
from placement.state.fullness import fullness
from protocol.policy import CardRule, NodePolicy, Policy

CardKey = Callable[[Option], tuple[float, ...]]


@lru_cache(maxsize=256)
def card_order(policy: Policy, *, same_numa: bool, low_numa_first: bool = False) -> CardKey:
    """A sort key: the smallest is tried first. `least-waste` names one card itself, and packs the others."""
    rules = [rule for rule in policy.card if rule not in (CardRule.MUTEX, CardRule.TOPOLOGY)]
    numa_sign = -1
    rules = [CardRule.BINPACK] if policy.node is NodePolicy.LEAST_WASTE else rules or [CardRule.SPREAD]
    if len(policy.card) == 1:
        rules.append(CardRule.NUMA)
        numa_sign = 1 if low_numa_first or (same_numa and policy.card == (CardRule.BINPACK,)) else -1
    if same_numa:
        rules.insert(0, CardRule.NUMA)
    sign = next((1 if rule is CardRule.SPREAD else -1 for rule in rules if rule is not CardRule.NUMA), 0)
    numa_sign *= CardRule.NUMA in rules
    first_sign, weights = numa_sign * (rules[0] is CardRule.NUMA), policy.weights

    def key(option: Option) -> tuple[float, ...]:
        device, used, _ = option
        score = sign * fullness(used, device.kind.capacity, weights)
        return first_sign * device.numa, score, numa_sign * device.numa, -device.index

    return key
