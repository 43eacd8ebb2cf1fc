"""The doctor's checks of the webhook and its certificate. They raise ApiError."""

from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from cryptography import x509

from kube.api import Api, ApiError, namespaced_path
from protocol.objects import Pod
from slicewise.diagnosis.finding import Finding
from slicewise.diagnosis.objects import (
    DEPLOYMENTS,
    PODS,
    ReleasePod,
    Workload,
    list_of,
    our_component,
    restricted_pod_spec,
)
from webhook.configuration import CONFIGURATIONS, Configuration

_ENTRY = "vgpu.hami.io"
_EXPIRY_WARNING = timedelta(days=14)


async def webhook_configurations(api: Api) -> list[Configuration]:
    """Ours and HAMi's, whose webhooks have the same name."""
    configurations = await list_of(api, CONFIGURATIONS, Configuration)
    return [found for found in configurations if any(entry.name == _ENTRY for entry in found.webhooks)]


async def check_webhook(api: Api, *, namespace: str, resource: str, scheduler_name: str) -> AsyncIterator[Finding]:
    if not await webhook_configurations(api):
        if not await _is_turned_off(api):
            problem = f"no webhook {_ENTRY} is configured, so GPU pods go to the default scheduler"
            yield Finding(problem, "run `helm upgrade --install` with the chart")
        return
    try:
        made = await api.try_create(namespaced_path(namespace, "pods"), _probe(resource), Pod)
    except ApiError as error:
        _, _, said = str(error).partition(": ")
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


async def _is_turned_off(api: Api) -> bool:
    schedulers = await list_of(api, DEPLOYMENTS, Workload, labels=our_component("scheduler"))
    return bool(schedulers) and not any(found.pod_spec.flag("--webhook-configuration") for found in schedulers)


def _probe(resource: str) -> dict[str, Any]:
    container = {"name": "probe", "image": "none", "resources": {"limits": {resource: 1}}}
    return {"metadata": {"generateName": "slicewise-doctor-"}, "spec": restricted_pod_spec(container)}


async def _cure_for_failed_call(api: Api, said: str) -> str:
    if "x509" in said or "tls:" in said:
        return "restart the scheduler's pods, which repairs the CA bundle"
    with suppress(ApiError):  # The finding stands without the better cure.
        schedulers = await list_of(api, PODS, ReleasePod, labels=our_component("scheduler"))
        if any(pod.is_ready for pod in schedulers):
            return (
                "the scheduler's pods are ready, so the network is in the way: let the control plane reach their port "
                "(scheduler.service.httpTargetPort) through firewalls and NetworkPolicies, or on an overlay network "
                "set scheduler.service.type and scheduler.admissionWebhook.customURL; see docs/tasks/platforms.md"
            )
    return "check that the scheduler's pods are ready; to let GPU pods pass meanwhile, see docs/tasks/webhook.md"


async def check_certificate(api: Api) -> AsyncIterator[Finding]:
    cure = "restart the scheduler's pods, which renews it; or check cert-manager"
    for configuration in await webhook_configurations(api):
        name = configuration.metadata.name
        try:
            certificates = x509.load_pem_x509_certificates(configuration.webhooks[0].client_config.ca_bundle)
        except ValueError:
            yield Finding(f"webhook configuration {name} has no readable CA bundle", cure)
            continue
        ends = max(certificate.not_valid_after_utc for certificate in certificates)
        if ends < datetime.now(UTC) + _EXPIRY_WARNING:
            yield Finding(f"the CA of webhook configuration {name} is valid only until {ends:%Y-%m-%d}", cure)
