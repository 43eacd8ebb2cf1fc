from placement.fit.affinity import tightest_first
from placement.fit.distance import node_distance
from placement.fit.nearby import Companions, nearest_first
from placement.fit.refusing import refuse_affinity

__all__ = ["Companions", "nearest_first", "node_distance", "refuse_affinity", "tightest_first"]
