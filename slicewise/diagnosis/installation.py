"""The doctor's checks of the webhook, kube-scheduler's configuration and the leader. They raise ApiError."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import yaml
from cryptography import x509

from kube.api import Api, ApiError, namespaced_path
from protocol.objects import Pod
from slicewise.diagnosis._objects import (
    DEPLOYMENTS,
    LEASES,
    OURS,
    ReleasePod,
    Workload,
    list_of,
    our_component,
    restricted_pod_spec,
)
from slicewise.diagnosis.nodes import Finding
from webhook.configuration import CONFIGURATIONS, Configuration

Json = dict[str, Any]

_ENTRY = "vgpu.hami.io"
_EXPIRY_WARNING = timedelta(days=14)
_LOOKS, _LOOK_AGAIN_S = 16, 0.25
_REINSTALL = "run `helm upgrade --install` with the chart"


async def listed(api: Api, path: str, **query: str) -> list[Json]:
    items: list[Json] = (await api.get(path, dict, query=query)).get("items") or []
    return items


async def check_webhook(api: Api, *, namespace: str, resource: str, scheduler_name: str) -> AsyncIterator[Finding]:
    configurations = await list_of(api, CONFIGURATIONS, Configuration)
    if not any(entry.name == _ENTRY for found in configurations for entry in found.webhooks):
        schedulers = await list_of(api, DEPLOYMENTS, Workload, labels=our_component("scheduler"))
        is_turned_off = schedulers and not any(found.pod_spec.flag("--webhook-configuration") for found in schedulers)
        if not is_turned_off:
            yield Finding(f"no webhook {_ENTRY} is configured, so GPU pods go to the default scheduler", _REINSTALL)
        return
    try:
        made = await api.try_create(namespaced_path(namespace, "pods"), _probe(resource), Pod)
    except ApiError as error:
        said = str(error).partition(": ")[2]
        if "RuntimeClass" in said:
            yield Finding(
                f"every GPU pod is refused: {said}", "name an existing class in devicePlugin.runtimeClassName"
            )
        elif f'failed calling webhook "{_ENTRY}"' in said:
            yield Finding(f"the API server cannot use the webhook: {said}", await _cure_for_failed_call(api, said))
        else:
            raise
        return
    if made.spec.scheduler_name != scheduler_name:
        cure = f"check that the namespace has not opted out; else {await _cure_for_failed_call(api, '')}"
        yield Finding(f"a GPU pod in namespace {namespace} gets the scheduler {made.spec.scheduler_name}", cure)


def _probe(resource: str) -> Json:
    container = {"name": "probe", "image": "none", "resources": {"limits": {resource: 1}}}
    return {"metadata": {"generateName": "slicewise-doctor-"}, "spec": restricted_pod_spec(container)}


async def _cure_for_failed_call(api: Api, said: str) -> str:
    if "x509" in said or "tls:" in said:
        return "restart the scheduler's pods, which repairs the CA bundle"
    with suppress(ApiError):  # The finding stands without the better cure.
        if any(
            pod.is_ready for pod in await list_of(api, "/api/v1/pods", ReleasePod, labels=our_component("scheduler"))
        ):
            return (
                "the scheduler's pods are ready, so the network is in the way: let the control plane reach their port "
                "(scheduler.service.httpTargetPort) through firewalls and NetworkPolicies, or on an overlay network "
                "set scheduler.service.type and scheduler.admissionWebhook.customURL; see docs/tasks/platforms.md"
            )
    return "check that the scheduler's pods are ready; to let GPU pods pass meanwhile, see docs/tasks/webhook.md"


async def check_certificate(api: Api) -> AsyncIterator[Finding]:
    cure = "restart the scheduler's pods, which renews it; or check cert-manager"
    for found in await listed(api, CONFIGURATIONS):
        if any(each["name"] == _ENTRY for each in found.get("webhooks", ())):
            name = found["metadata"]["name"]
            for entry in (await api.get(f"{CONFIGURATIONS}/{name}", Configuration)).webhooks[:1]:
                try:
                    ends = max(
                        each.not_valid_after_utc
                        for each in x509.load_pem_x509_certificates(entry.client_config.ca_bundle)
                    )
                except ValueError:
                    yield Finding(f"webhook configuration {name} has no readable CA bundle", cure)
                    continue
                if ends < datetime.now(UTC) + _EXPIRY_WARNING:
                    yield Finding(f"the CA of webhook configuration {name} is valid only until {ends:%Y-%m-%d}", cure)


async def check_extender(api: Api, *, resource: str, share: str, scheduler_name: str) -> AsyncIterator[Finding]:
    maps = await listed(api, "/api/v1/configmaps", labelSelector=OURS)
    texts = {
        each["metadata"]["name"]: each["data"]["config.yaml"] for each in maps if "config.yaml" in each.get("data", {})
    }
    if not texts:
        yield Finding("kube-scheduler's configuration was not found", _REINSTALL)
    for name, text in texts.items():
        try:
            faults = list(_faults(yaml.safe_load(text), resource, share, scheduler_name))
        except (yaml.YAMLError, AttributeError, TypeError) as error:
            faults = [f"cannot be read: {' '.join(str(error).split())}"]
        for fault in faults:
            yield Finding(
                f"kube-scheduler's configuration in ConfigMap {name} {fault}", f"{_REINSTALL}, which restores it"
            )


def _faults(config: Json, resource: str, share: str, scheduler_name: str) -> Iterator[str]:
    profile = next((each for each in config.get("profiles", ()) if each.get("schedulerName") == scheduler_name), None)
    extender = next((each for each in config.get("extenders", ()) if each.get("bindVerb") == "bind"), None)
    if profile is None:
        yield f"has no profile {scheduler_name}"
    if extender is None or extender.get("filterVerb") != "filter":
        yield "has no extender that filters and binds"
    if profile is None or extender is None:
        return
    if not extender.get("nodeCacheCapable"):
        yield "lacks nodeCacheCapable, so each request counts as an autoscaler's trial"
    if config.get("percentageOfNodesToScore") != 100:
        yield "lacks percentageOfNodesToScore: 100, so nodes with room can be hidden from us"
    managed = {each.get("name"): each.get("ignoredByScheduler") for each in extender.get("managedResources") or ()}
    if managed and resource not in managed:
        yield f"leaves {resource} out of managedResources, so its pods are bound without us"
    fit: Json = next(
        (e.get("args", {}) for e in profile.get("pluginConfig", ()) if e.get("name") == "NodeResourcesFit"), {}
    )
    is_ignored = share in fit.get("ignoredResources", ()) or share.partition("/")[0] in fit.get(
        "ignoredResourceGroups", ()
    )
    if not is_ignored and not managed.get(share):
        yield f"does not ignore {share}, which no node advertises"


async def check_leader(api: Api, *, scheduler_name: str) -> AsyncIterator[Finding]:
    """It watches for a renewal, so no clocks are compared."""
    seen = set()
    for _ in range(_LOOKS):
        leases = await listed(api, LEASES, fieldSelector=f"metadata.name={scheduler_name}")
        seen |= {each["metadata"]["resourceVersion"] for each in leases if each.get("spec", {}).get("holderIdentity")}
        if not leases or len(seen) > len(leases):
            break
        await asyncio.sleep(_LOOK_AGAIN_S)
    else:
        yield Finding(
            f"nobody renews the Lease {scheduler_name}, so no pod is placed", "read the logs of the scheduler's pods"
        )
    if not leases:
        pods = await listed(api, "/api/v1/pods", labelSelector=our_component("scheduler"))
        alone = (each for each in pods if "--leader-elect=false" in each["spec"]["containers"][0].get("args", ()))
        if not any(each["status"].get("phase") == "Running" for each in alone):
            yield Finding(f"no scheduler holds the Lease {scheduler_name}", "read the logs of the scheduler's pods")
