"""The nodes that a pod's tolerations, selector and affinity allow."""

from collections.abc import Container

import numpy as np

from placement.ledger.books import Books
from placement.search.constraints import rule_obstacles
from placement.search.finder import Finder
from placement.search.table import Mask
from protocol.objects import Pod
from protocol.refusals import Reason, Refusal


class AllowedNodes:
    """The nodes that a pod may take. It remembers, by column, those that it has turned down."""

    def __init__(self, books: Books, pod: Pod, nodes: Container[str], finder: Finder) -> None:
        self.finder = finder
        self.ruled_out: Mask = np.zeros(len(finder.table.names), dtype=np.bool_)
        self._books = books  # Not the draft: a cycle would keep its copy of the table alive.
        self._pod = pod
        self._nodes = nodes

    def __contains__(self, name: object) -> bool:
        assert isinstance(name, str)
        is_allowed = name in self._nodes and name in self._books.nodes
        if is_allowed and not why_ruled_out(self._books, self._pod, name):
            return True
        self.ruled_out[self.finder.table.columns[name]] = True
        return False

    def is_for(self, pod: Pod, nodes: Container[str], finder: Finder) -> bool:
        ours, theirs = self._pod.spec, pod.spec
        has_same_columns = finder is self.finder and len(self.ruled_out) == len(finder.table.names)
        return (
            has_same_columns
            and nodes is self._nodes
            and ours.node_selector == theirs.node_selector
            and ours.tolerations == theirs.tolerations
            and ours.affinity == theirs.affinity
        )


def why_ruled_out(books: Books, pod: Pod, name: str) -> Refusal | None:
    rules = books.rules_of(name)
    obstacle = rules and next(rule_obstacles(pod, pod.spec.node_selector, rules), None)
    return Refusal(Reason.NODE_RULED_OUT, detail=obstacle.cause) if obstacle else None
