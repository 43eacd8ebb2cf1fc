from slicewise.cluster.report import Json, describe_cluster

__all__ = ["Json", "describe_cluster"]
