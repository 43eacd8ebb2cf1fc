from placement.state.hosts import HostBook

__all__ = ["HostBook"]
