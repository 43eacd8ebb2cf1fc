"""Pools and queues, as the operator has defined them. Amounts are in thousandths of a card, by pool."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cached_property

DEFAULT = "default"
"""The pool of the cards that no other takes, and the queue of such pods."""
FILE_KEY = "queues.yaml"

_WILDCARDS = "*?"
_NOT_OF_A_WORD = re.compile(r"[^a-z0-9*?]+")


class IdleRule(StrEnum):
    REPORT = "report"
    EVICT_WHEN_NEEDED = "evict-when-needed"
    EVICT = "evict"


@dataclass(frozen=True)
class Queue:
    name: str
    """Its path, such as research/vision."""
    guarantee: Mapping[str, int] = field(default_factory=dict)
    limit: Mapping[str, int] = field(default_factory=dict)
    weight: float = 1.0
    namespaces: tuple[str, ...] = ()
    is_kueues: bool = False
    """Kueue orders and reclaims its pods."""
    idle: IdleRule = IdleRule.REPORT

    @property
    def parent(self) -> str:
        return self.name.rpartition("/")[0]

    def answers_to(self, name: str) -> bool:
        """A label cannot hold a slash, so the last part will do, or the path with other separators."""
        own, name = self.name.lower(), name.lower()
        return name in (own, own.rpartition("/")[2], *(own.replace("/", separator) for separator in "._-"))


@dataclass(frozen=True)
class QueueConfig:
    pools: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Patterns of models, by name."""
    queues: Mapping[str, Queue] = field(default_factory=lambda: {DEFAULT: Queue(DEFAULT)})
    """By name. It has `default`, and each parent before its children."""
    half_life_s: float = 24 * 3600.0
    min_runtime_s: float = 600.0
    reserve_after_s: float = 600.0
    """Infinite for never."""
    borrowers_reclaim: bool = True
    """Whether one may take from another that has more than its fair share."""
    warnings: Sequence[str] = ()
    idle_warning_s: float = 600.0

    @cached_property
    def pool_names(self) -> list[str]:
        return list(dict.fromkeys([*self.pools, DEFAULT]))

    @cached_property
    def parents(self) -> frozenset[str]:
        return frozenset(queue.parent for queue in self.queues.values() if queue.parent)

    @cached_property
    def reclaims(self) -> bool:
        """A file with only limits and weights never has a pod evicted for another queue."""
        return any(any(queue.guarantee.values()) for queue in self.queues.values())

    def is_leaf(self, name: str) -> bool:
        return name in self.queues and name not in self.parents

    def pool_of(self, model: str) -> str:
        """A pattern matches whole words of the model's name, in any case. So A10 is no A100."""
        words = f" {_words(model)} "
        for name, patterns in self.pools.items():
            if any(fnmatchcase(words, f"* {_words(pattern)} *") for pattern in patterns):
                return name
        return DEFAULT

    def queues_of(self, namespace: str) -> list[Queue]:
        """Those that list it. The first is for pods that name none: an exact name wins, then the longest pattern."""
        matches = [(0, queue) for queue in self._by_exact_namespace.get(namespace, ())]
        for pattern, queue in self._namespace_patterns:
            if fnmatchcase(namespace, pattern):
                matches.append((len(namespace) + 1 - len(pattern.replace("*", "")), queue))
        return [queue for _, queue in sorted(matches, key=lambda match: match[0])] or [self.queues[DEFAULT]]

    @cached_property
    def _by_exact_namespace(self) -> dict[str, list[Queue]]:
        listed: dict[str, list[Queue]] = {}
        for queue in self.queues.values():
            for namespace in queue.namespaces:
                listed.setdefault(namespace, []).append(queue)
        return listed

    @cached_property
    def _namespace_patterns(self) -> list[tuple[str, Queue]]:
        listed = ((pattern, queue) for queue in self.queues.values() for pattern in queue.namespaces)
        return [(pattern, queue) for pattern, queue in listed if any(sign in pattern for sign in _WILDCARDS)]


def _words(text: str) -> str:
    return _NOT_OF_A_WORD.sub(" ", text.lower()).strip()
