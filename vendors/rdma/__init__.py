"""RDMA NICs, which go near a container's cards."""

__all__: list[str] = []
