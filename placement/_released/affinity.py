from placement.fit.affinity import Companions, nearest_first, node_distance, refuse_affinity, tightest_first

__all__ = ["Companions", "nearest_first", "node_distance", "refuse_affinity", "tightest_first"]
