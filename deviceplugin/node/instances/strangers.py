"""Pods that may hold a hardware instance without naming it, as those that other plugins served do."""

from collections.abc import Collection, Iterable

from protocol.family import Names
from protocol.objects import Pod
from protocol.resources import asks_for_devices, uncounted_profiles
from vendors.common.driver import Occupancy


def free_of_strangers(device_ids: Collection[str], occupancy: Occupancy, pods: Iterable[Pod], names: Names) -> set[str]:
    """Those of the devices on which every pod names its instances. An instance with no process may still be a pod's."""
    if occupancy.live_pods is None:
        return set()
    assigned = {tenant.pod.metadata.uid for tenant in occupancy.tenants}
    if any(_asks(pod, names) for pod in pods if pod.metadata.uid not in assigned):
        return set()  # It could be on any device.
    shared = {grant.device_id for tenant in occupancy.tenants if not tenant.partitions for grant in tenant.grants}
    return set(device_ids) - shared


def _asks(pod: Pod, names: Names) -> bool:
    containers = (container for container, _ in pod.containers())
    return any(asks_for_devices(container, names) or uncounted_profiles(container, names) for container in containers)
