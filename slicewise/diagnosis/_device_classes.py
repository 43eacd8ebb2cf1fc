"""DeviceClasses that map one of our resources.

For a pod that asks for such a resource, kube-scheduler's DynamicResources plugin rejects every node that lacks one of
the pod's other resources, and no node advertises those that size a share.
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import suppress

import msgspec
import yaml
from msgspec import field

from kube.api import Api, ApiError
from protocol.family import Families
from protocol.objects import Object, Pod, Record
from protocol.resources import device_count
from slicewise.diagnosis._objects import CONFIG_MAPS, ConfigMap, list_of, our_component
from slicewise.diagnosis.nodes import Finding

_GROUP = "/apis/resource.k8s.io"


class _GroupVersion(Record):
    version: str


class _Group(Record):
    preferred_version: _GroupVersion


class _ClassSpec(Record):
    extended_resource_name: str = ""


class _DeviceClass(Object):
    spec: _ClassSpec = field(default_factory=_ClassSpec)


class _Plugin(Record):
    name: str = ""


class _PluginSet(Record):
    disabled: list[_Plugin] = field(default_factory=list)


class _Profile(Record):
    scheduler_name: str = ""
    plugins: dict[str, _PluginSet] = field(default_factory=dict)


class _SchedulerConfig(Record):
    profiles: list[_Profile] = field(default_factory=list)


async def check_device_classes(api: Api, families: Families, *, scheduler_name: str) -> AsyncIterator[Finding]:
    """Raises ApiError."""
    for finding in (await mapped_resources(api, families, scheduler_name=scheduler_name)).values():
        yield finding


async def mapped_resources(api: Api, families: Families, *, scheduler_name: str) -> dict[str, Finding]:
    """Those of ours that stop pods, each with its cause and cure. Raises ApiError."""
    if (group := await api.find(_GROUP, _Group)) is None:
        return {}
    mapped = {}
    for device_class in await list_of(api, f"{_GROUP}/{group.preferred_version.version}/deviceclasses", _DeviceClass):
        name, resource = device_class.metadata.name, device_class.spec.extended_resource_name
        if resource and any(
            family.names.is_served(resource) or _is_unadvertised(resource, families) for family in families.values()
        ):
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


def _is_unadvertised(resource: str, families: Families) -> bool:
    return any(
        resource in names.share_resources | names.aliases or resource.startswith(names.profile_prefixes)
        for names in (family.names for family in families.values())
    )


async def _is_plugin_off(api: Api, scheduler_name: str) -> bool:
    """A configuration that cannot be read is taken to be the chart's default."""
    with suppress(ApiError, yaml.YAMLError, msgspec.ValidationError):
        for found in await list_of(api, CONFIG_MAPS, ConfigMap, labels=our_component("scheduler")):
            config = msgspec.convert(yaml.safe_load(found.data.get("config.yaml", "{}")), _SchedulerConfig)
            for profile in config.profiles:
                disabled = profile.plugins.get("multiPoint", _PluginSet()).disabled
                if profile.scheduler_name == scheduler_name and _Plugin("DynamicResources") in disabled:
                    return True
    return False
