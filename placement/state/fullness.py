"""How full a card or a node is."""

from collections.abc import Sequence

from protocol.policy import Weights

_EVEN = Weights()


def fullness(used: Sequence[int], capacity: Sequence[int], weights: Weights = _EVEN) -> float:
    """HAMi's score of two amounts: 0 when idle, and 30 when full under the default weights."""
    return 10 * (
        weights.slot * used[0] / (capacity[0] or 1)
        + weights.core * used[2] / (capacity[2] or 1)
        + weights.memory * used[1] / (capacity[1] or 1)
    )
