"""DeviceClasses that map one of our resources.

For a pod that asks for such a resource, kube-scheduler's DynamicResources plugin rejects every node that lacks one of
the pod's other resources, and no node advertises those that size a share.
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import suppress

from msgspec import field

from kube.api import Api, ApiError
from protocol.errors import InputError
from protocol.family import Families
from protocol.objects import ConfigMap, Object, Pod, Record
from protocol.resources import device_count
from slicewise.diagnosis.finding import Finding
from slicewise.diagnosis.objects import CONFIG_MAPS, list_of, our_component
from slicewise.diagnosis.release.scheduler_config import CONFIG_KEY, read_config

_GROUP = "/apis/resource.k8s.io"


class _GroupVersion(Record):
    version: str


class _Group(Record):
    preferred_version: _GroupVersion


class _ClassSpec(Record):
    extended_resource_name: str = ""


class _DeviceClass(Object):
    spec: _ClassSpec = field(default_factory=_ClassSpec)


async def check_device_classes(api: Api, families: Families, *, scheduler_name: str) -> AsyncIterator[Finding]:
    """Raises ApiError."""
    for finding in (await mapped_resources(api, families, scheduler_name=scheduler_name)).values():
        yield finding


async def mapped_resources(api: Api, families: Families, *, scheduler_name: str) -> dict[str, Finding]:
    """Those of ours that stop pods, each with its cause and cure. Raises ApiError."""
    group = await api.find(_GROUP, _Group)
    if group is None:
        return {}
    mapped = {}
    for device_class in await list_of(api, f"{_GROUP}/{group.preferred_version.version}/deviceclasses", _DeviceClass):
        name = device_class.metadata.name
        resource = device_class.spec.extended_resource_name
        if resource and _is_ours(resource, families):
            mapped[resource] = Finding(
                f"DeviceClass {name} maps {resource}, so from Kubernetes 1.36 on, kube-scheduler finds no node "
                "for pods that ask for it",
                f"remove extendedResourceName from DeviceClass {name}; or, if no pod of ours has a ResourceClaim, "
                "set scheduler.kubeScheduler.dynamicResources=false",
            )
    return {} if mapped and await _is_plugin_off(api, scheduler_name) else mapped


def why_stopped(pod: Pod, families: Families, mapped: Mapping[str, Finding]) -> Finding | None:
    asked = {
        resource
        for container, _ in pod.containers()
        for resource in container.resources.limits
        if device_count(container, resource)
    }
    if not any(_is_unadvertised(resource, families) for resource in asked):
        return None
    return next((finding for resource, finding in mapped.items() if resource in asked), None)


def _is_ours(resource: str, families: Families) -> bool:
    is_advertised = any(family.names.is_served(resource) for family in families.values())
    return is_advertised or _is_unadvertised(resource, families)


def _is_unadvertised(resource: str, families: Families) -> bool:
    return any(
        resource in names.share_resources | names.aliases or resource.startswith(names.profile_prefixes)
        for names in (family.names for family in families.values())
    )


async def _is_plugin_off(api: Api, scheduler_name: str) -> bool:
    """A configuration that cannot be read is taken to be the chart's default."""
    with suppress(ApiError, InputError):
        for found in await list_of(api, CONFIG_MAPS, ConfigMap, labels=our_component("scheduler")):
            profile = read_config(found.data.get(CONFIG_KEY, "{}")).profile(scheduler_name)
            if profile and profile.disables("DynamicResources"):
                return True
    return False
