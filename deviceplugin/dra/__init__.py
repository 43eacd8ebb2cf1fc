"""The kubelet's API for DRA plugins, and the node's ResourceSlices."""

__all__: list[str] = []
