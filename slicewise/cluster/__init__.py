"""The read-only view of a cluster that the tools share, and what they say of it."""

from placement.ledger.feed import Item
from slicewise.cluster.view import Cluster, T, empty_cluster, following, read_cluster, with_api

__all__ = ["Cluster", "Item", "T", "empty_cluster", "following", "read_cluster", "with_api"]
