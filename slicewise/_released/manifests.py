from slicewise.cluster.manifests import read_pods

__all__ = ["read_pods"]
