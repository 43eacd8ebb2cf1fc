"""Which failed binds count against their node, and so make it the last choice for new pods."""

from cachetools import TTLCache

from placement.ledger.ledger import Ledger

_MOST_NAMESPACES = 1024
_MOST_NODES_PER_NAMESPACE = 4


class Blame:
    def __init__(self, ledger: Ledger, *, for_s: float) -> None:
        self._ledger = ledger
        self._for_s = for_s
        self._nodes_by_namespace = TTLCache[str, set[str]](_MOST_NAMESPACES, ttl=for_s, timer=ledger.clock)

    def node_failed(self, node_name: str) -> None:
        """Its lock could not be taken, or it is closed, so any other pod would fail there too."""
        self._ledger.choose_last(node_name, for_s=self._for_s)

    def binding_failed(self, namespace: str, node_name: str) -> None:
        """A policy may refuse the node, or the namespace. A namespace that fails everywhere spoils only a few nodes."""
        blamed = self._nodes_by_namespace.setdefault(namespace, set())
        if len(blamed) < _MOST_NODES_PER_NAMESPACE:
            blamed.add(node_name)
        if node_name in blamed:
            self.node_failed(node_name)
