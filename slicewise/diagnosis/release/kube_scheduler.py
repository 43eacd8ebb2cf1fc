"""The doctor's checks of our kube-scheduler: its configuration, and its Lease. They raise ApiError."""

import asyncio
from collections.abc import AsyncIterator, Iterator

from msgspec import field

from kube.api import Api
from protocol.errors import InputError
from protocol.objects import ConfigMap, Object, Record
from slicewise.diagnosis.finding import Finding
from slicewise.diagnosis.objects import CONFIG_MAPS, LEASES, OURS, PODS, ReleasePod, list_of, our_component
from slicewise.diagnosis.release.scheduler_config import CONFIG_KEY, Extender, Profile, SchedulerConfig, read_config

_LOOKS = 16
_LOOK_AGAIN_S = 0.25
_REINSTALL = "run `helm upgrade --install` with the chart"
_READ_THE_LOGS = "read the logs of the scheduler's pods"


class _LeaseSpec(Record):
    holder_identity: str | None = None


class _Lease(Object):
    spec: _LeaseSpec = field(default_factory=_LeaseSpec)


async def check_extender(api: Api, *, resource: str, share: str, scheduler_name: str) -> AsyncIterator[Finding]:
    """`resource` counts cards, and `share` sizes the part of each."""
    maps = [found for found in await list_of(api, CONFIG_MAPS, ConfigMap, labels=OURS) if CONFIG_KEY in found.data]
    if not maps:
        yield Finding("kube-scheduler's configuration was not found", _REINSTALL)
    for found in maps:
        try:
            config = read_config(found.data[CONFIG_KEY])
            faults = list(_faults(config, resource=resource, share=share, scheduler_name=scheduler_name))
        except InputError as error:
            faults = [f"cannot be read: {error}"]
        for fault in faults:
            problem = f"kube-scheduler's configuration in ConfigMap {found.metadata.name} {fault}"
            yield Finding(problem, f"{_REINSTALL}, which restores it")


def _faults(config: SchedulerConfig, *, resource: str, share: str, scheduler_name: str) -> Iterator[str]:
    profile = config.profile(scheduler_name)
    extender = next((each for each in config.extenders or () if each.filter_verb == "filter"), None)
    if profile is None:
        yield f"has no profile {scheduler_name}"
    if extender is None or config.binding_extender is None:
        yield "has no extender that filters and binds"
    if profile is None or extender is None:
        return
    if not extender.node_cache_capable:
        yield "lacks nodeCacheCapable, so each request counts as an autoscaler's trial"
    if config.percentage_of_nodes_to_score != 100:
        yield "lacks percentageOfNodesToScore: 100, so nodes with room can be hidden from us"
    managed = {managed.name for managed in extender.managed_resources or ()}
    if managed and resource not in managed:
        yield f"leaves {resource} out of managedResources, so its pods are bound without us"
    if not _is_ignored(share, profile, extender):
        yield f"does not ignore {share}, which no node advertises"


def _is_ignored(resource: str, profile: Profile, extender: Extender) -> bool:
    fit = profile.arguments_of("NodeResourcesFit")
    group, _, _ = resource.partition("/")
    if resource in (fit.ignored_resources or ()) or group in (fit.ignored_resource_groups or ()):
        return True
    return any(
        managed.name == resource and managed.ignored_by_scheduler for managed in extender.managed_resources or ()
    )


async def check_leader(api: Api, *, scheduler_name: str) -> AsyncIterator[Finding]:
    """It watches for a renewal, so no clocks are compared."""
    held_versions: set[str] = set()
    for _ in range(_LOOKS):
        leases = await list_of(api, LEASES, _Lease, fields=f"metadata.name={scheduler_name}")
        if not leases:
            if not await _runs_without_election(api):
                yield Finding(f"no scheduler holds the Lease {scheduler_name}", _READ_THE_LOGS)
            return
        held_versions |= {lease.metadata.resource_version for lease in leases if lease.spec.holder_identity}
        was_renewed = len(held_versions) > len(leases)
        if was_renewed:
            return
        await asyncio.sleep(_LOOK_AGAIN_S)
    yield Finding(f"nobody renews the Lease {scheduler_name}, so no pod is placed", _READ_THE_LOGS)


async def _runs_without_election(api: Api) -> bool:
    pods = await list_of(api, PODS, ReleasePod, labels=our_component("scheduler"))
    return any(pod.status.phase == "Running" and pod.spec.flag("--leader-elect") == "false" for pod in pods)
