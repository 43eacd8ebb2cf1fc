"""The kubelet's device plugin API."""

__all__: list[str] = []
