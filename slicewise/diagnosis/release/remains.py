"""The doctor's checks that a release is whole: its Secret, and its admission rules. They raise ApiError."""

from collections.abc import AsyncIterator

from kube.api import Api, namespaced_path
from protocol.objects import Object
from slicewise.diagnosis.finding import Finding
from slicewise.diagnosis.objects import CONFIG_MAPS, INSTANCE_LABEL, OURS, list_of
from webhook.configuration import CONFIGURATIONS

_GROUP = "/apis/admissionregistration.k8s.io/v1"
_ADMISSION_KINDS = {
    "mutatingwebhookconfiguration": CONFIGURATIONS,
    "validatingadmissionpolicybinding": f"{_GROUP}/validatingadmissionpolicybindings",
    "validatingadmissionpolicy": f"{_GROUP}/validatingadmissionpolicies",
}
_FROM_CERT_MANAGER = "cert-manager.io/inject-ca-from"


async def release_namespaces(api: Api) -> dict[str, str]:
    """By the name of each release of ours that has more than its cluster-wide objects."""
    maps = await list_of(api, CONFIG_MAPS, Object, labels=OURS)
    return {found.metadata.labels.get(INSTANCE_LABEL, ""): found.metadata.namespace for found in maps}


async def check_release(api: Api) -> AsyncIterator[Finding]:
    """Admission rules belong to no namespace, so they outlive one that is deleted."""
    releases = await release_namespaces(api)
    left: dict[str, list[str]] = {}
    for kind, path in _ADMISSION_KINDS.items():
        for found in await list_of(api, path, Object, labels=OURS):
            release = found.metadata.labels.get(INSTANCE_LABEL, "")
            if release not in releases:
                left.setdefault(release, []).append(f"{kind}/{found.metadata.name}")
    for release, names in left.items():
        yield Finding(
            f"release {release} is gone, but its admission rules are left, and refuse GPU pods",
            f"kubectl delete {' '.join(names)}",
        )


async def check_secret(api: Api) -> AsyncIterator[Finding]:
    """The running replicas go on without it, so nothing else shows that it is gone."""
    releases = await release_namespaces(api)
    for configuration in await list_of(api, CONFIGURATIONS, Object, labels=OURS):
        metadata = configuration.metadata
        namespace = releases.get(metadata.labels.get(INSTANCE_LABEL, ""))
        if namespace is None:
            continue
        if _FROM_CERT_MANAGER in metadata.annotations:
            name = f"{metadata.name}-tls"
            cure = f"kubectl describe certificate -n {namespace} {name} says why it is not issued"
        else:
            name = metadata.name
            cure = "run `helm upgrade` with the chart, which makes it again"
        if await api.find(namespaced_path(namespace, "secrets", name), Object) is None:
            yield Finding(f"the webhook's Secret {namespace}/{name} is missing, so no new replica can be ready", cure)
