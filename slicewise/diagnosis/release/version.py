"""The doctor's check of our kube-scheduler's release against the API server's."""

import re
from collections.abc import AsyncIterator

from kube.api import Api
from protocol.objects import Record
from slicewise.diagnosis.finding import Finding
from slicewise.diagnosis.objects import DEPLOYMENTS, PODS, ReleasePod, Workload, list_of, our_component

_MINOR = re.compile(r"v?1\.([0-9]+)\b")


class _Version(Record):
    git_version: str = ""
    emulation_minor: str = ""
    """Set from 1.33 on. During an upgrade, an API server can act as an older release."""


async def check_version(api: Api) -> AsyncIterator[Finding]:
    """Kubernetes allows no scheduler that is newer than the API server, or two releases older. Raises ApiError."""
    version = await api.get("/version", _Version)
    own_minor = _minor(version.git_version)
    if own_minor is None:
        return
    server_minor = _minor(f"1.{version.emulation_minor}") or own_minor
    own_tag = re.sub(r"[-+].*", "", version.git_version)  # Without a distribution's suffix.
    tag = own_tag if server_minor == own_minor else f"v1.{server_minor}.0"
    cure = f"run `helm upgrade`; where the chart is rendered offline, set scheduler.kubeScheduler.image.tag={tag}"

    for image in sorted(await _kube_scheduler_images(api)):
        minor = _minor(_tag_of(image))
        if image.endswith(":"):
            yield Finding(f"kube-scheduler's image {image} has no tag", cure)
        elif minor is not None and minor > server_minor:
            yield Finding(f"{image} is newer than the API server's 1.{server_minor}, so it may place no pod", cure)
        elif minor is not None and minor < server_minor - 1:
            yield Finding(f"{image} is more than one release older than the API server's 1.{server_minor}", cure)


async def _kube_scheduler_images(api: Api) -> set[str]:
    selector = our_component("scheduler")
    specs = [deployment.pod_spec for deployment in await list_of(api, DEPLOYMENTS, Workload, labels=selector)]
    specs += [pod.spec for pod in await list_of(api, PODS, ReleasePod, labels=selector)]
    return {container.image for spec in specs for container in spec.containers if container.name == "kube-scheduler"}


def _tag_of(image: str) -> str:
    without_digest, _, _ = image.partition("@")
    _, _, name_and_tag = without_digest.rpartition("/")
    _, _, tag = name_and_tag.partition(":")
    return tag


def _minor(version: str) -> int | None:
    match = _MINOR.match(version)
    return int(match[1]) if match else None
