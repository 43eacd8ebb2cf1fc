"""RDMA NICs, which go near a container's cards."""
