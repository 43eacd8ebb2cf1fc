"""Scores, and the order in which cards are tried."""

from collections.abc import Callable

from placement.node import NodeState
from protocol.devices import NOTHING, Amount, Device
from protocol.policy import CardRule, Policy, Weights

CardKey = Callable[[Device, Amount], tuple[float, ...]]


def fullness(used: Amount, capacity: Amount, weights: Weights) -> float:
    """HAMi's score: 0 when idle, and 30 when full under the default weights."""
    return 10 * (
        weights.slot * used.slots / (capacity.slots or 1)
        + weights.core * used.compute_milli / (capacity.compute_milli or 1)
        + weights.memory * used.memory_mib / (capacity.memory_mib or 1)
    )


def node_fullness(node: NodeState) -> float:
    used = capacity = NOTHING
    for device in node.inventory.devices:
        used = used.plus(node.used(device.id))
        capacity = capacity.plus(device.kind.capacity)
    return fullness(used, capacity, Weights())


def card_order(policy: Policy, *, same_numa: bool) -> CardKey:
    """A sort key: the smallest is tried first."""
    rules = [rule for rule in policy.card if rule not in (CardRule.MUTEX, CardRule.TOPOLOGY)]
    numa_sign = -1
    rules = rules or [CardRule.SPREAD]
    if len(policy.card) == 1:
        rules.append(CardRule.NUMA)
        numa_sign = 1 if same_numa and policy.card == (CardRule.BINPACK,) else -1
    if same_numa:
        rules.insert(0, CardRule.NUMA)

    def key(device: Device, used: Amount) -> tuple[float, ...]:
        score = fullness(used, device.kind.capacity, policy.weights)
        values = {CardRule.BINPACK: -score, CardRule.SPREAD: score, CardRule.NUMA: numa_sign * device.numa}
        return (*(values[rule] for rule in rules), -device.index)

    return key
