"""Evicting pods of lower priority, where kube-scheduler cannot see that devices are in the way."""

__all__: list[str] = []
