"""How full a card or a node is."""

from collections.abc import Sequence

from protocol.policy import Weights

_EVEN = Weights()


def fullness(used: Sequence[int], capacity: Sequence[int], weights: Weights = _EVEN) -> float:
    """HAMi's score of two amounts: 0 when idle, and 30 when full under the default weights."""
    used_slots, used_mib, used_milli = used[:3]
    all_slots, all_mib, all_milli = capacity[:3]
    slots = weights.slot * used_slots / (all_slots or 1)
    cores = weights.core * used_milli / (all_milli or 1)
    memory = weights.memory * used_mib / (all_mib or 1)
    return 10 * (slots + cores + memory)
