"""How a pod wants nodes and cards to be chosen: the operator's defaults, overridden by its annotations."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from protocol import keys
from protocol.errors import InputError, quoted
from protocol.text import comma_list, limited_list, parse_count

_MOST_CARD_RULES = 32


class NodePolicy(StrEnum):
    BINPACK = "binpack"
    SPREAD = "spread"
    LEAST_WASTE = "least-waste"


class CardRule(StrEnum):
    BINPACK = "binpack"
    SPREAD = "spread"
    NUMA = "numa"
    MUTEX = "mutex"
    TOPOLOGY = "topology-aware"


class Affinity(StrEnum):
    NONE = "none"
    PREFERRED = "preferred"
    REQUIRED = "required"


class Weights(NamedTuple):
    slot: int = 1
    core: int = 1
    memory: int = 1


class Policy(NamedTuple):
    node: NodePolicy = NodePolicy.BINPACK
    card: tuple[CardRule, ...] = (CardRule.SPREAD,)
    weights: Weights = Weights()
    affinity: Affinity = Affinity.PREFERRED


def read_policy(annotations: Mapping[str, str], default: Policy) -> Policy:
    """An unknown name means what it does in HAMi: binpack for nodes, spread for cards. Raises InputError."""
    node, card, weights, affinity = default
    if keys.NODE_POLICY in annotations:
        node = _node_policy(annotations[keys.NODE_POLICY])
    if keys.CARD_POLICY in annotations:
        card = _card_rules(annotations[keys.CARD_POLICY])
    if keys.CARD_WEIGHTS in annotations:
        weights = _weights(annotations[keys.CARD_WEIGHTS])
    read_affinity(annotations, keys.NUMA_ALIGNMENT, affinity)  # The node reads it, but can only fail the pod.
    return Policy(node, card, weights, read_affinity(annotations, keys.DEVICE_AFFINITY, affinity))


def read_affinity(annotations: Mapping[str, str], key: str, default: Affinity) -> Affinity:
    """Raises InputError."""
    text = annotations.get(key, "").strip().lower()
    if not text:
        return default
    if text not in list(Affinity):
        raise InputError(f"invalid {key} {quoted(text)}: use one of {', '.join(Affinity)}")
    return Affinity(text)


def policy_warnings(annotations: Mapping[str, str]) -> list[str]:
    warnings = []
    text = annotations.get(keys.NODE_POLICY, NodePolicy.BINPACK)
    if text not in list(NodePolicy):
        warnings.append(f"{keys.NODE_POLICY} {quoted(text)} acts as binpack; use one of {', '.join(NodePolicy)}")
    card_rules = comma_list(annotations.get(keys.CARD_POLICY, ""))
    unknown = [name for name in card_rules if name not in list(CardRule)]
    if unknown:
        warnings.append(f"{keys.CARD_POLICY} {quoted(unknown[0])} has no effect; use {', '.join(CardRule)}")
    return warnings


def _node_policy(text: str) -> NodePolicy:
    return NodePolicy(text) if text in list(NodePolicy) else NodePolicy.BINPACK


def _card_rules(text: str) -> tuple[CardRule, ...]:
    names = limited_list(text, key=keys.CARD_POLICY, most=_MOST_CARD_RULES, cure="name each rule once")
    known = tuple(CardRule(name) for name in names if name in list(CardRule))
    return known or (CardRule.SPREAD,)


def _weights(text: str) -> Weights:
    pairs = [item.partition("=") for item in comma_list(text)]
    try:
        values = {name.strip(): parse_count(number.strip()) for name, _, number in pairs}
    except InputError:
        values = {}
    has_each_once = len(pairs) == len(Weights._fields) and set(values) == set(Weights._fields)
    if not has_each_once or not any(values.values()):
        raise InputError(
            f"invalid {keys.CARD_WEIGHTS} {quoted(text)}: give slot, core and memory once each, "
            "as whole numbers that are not all 0, like slot=1,core=1,memory=3"
        )
    return Weights(**values)
