"""Whether DRA claims can be served: the classes, the webhooks, each node's runtime, and the claims that exist."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from kube.api import Api, ApiError, namespaced_path
from placement.claims.state import ClaimState
from protocol.codecs.agent_status import AGENT_STATUS, decode_agent_status
from protocol.dra import names
from protocol.dra.objects import ResourceClaim, ResourceSlice
from protocol.dra.shares import SHARE
from protocol.dra.shelf import class_names
from protocol.dra.wants import is_our_class
from protocol.objects import Record
from slicewise.cluster.view import Cluster
from slicewise.diagnosis.finding import Finding
from slicewise.diagnosis.objects import DEPLOYMENTS, Workload, list_of, our_component
from slicewise.diagnosis.release.webhook import webhook_configurations

_ALLOCATIONS_ENTRY = "allocations.slicewise.io"
_GATE = "DRAConsumableCapacity"
_FIRST_WITH_THE_GATE_ON = 36
_UPGRADE = "run `helm upgrade` with the chart, and dra.enabled=true"


class _Version(Record):
    minor: str = ""


async def check_dra(api: Api, cluster: Cluster, *, namespace: str) -> AsyncIterator[Finding]:
    """Raises ApiError."""
    assert cluster.settings.claims
    state = cluster.settings.claims.state
    for finding in (*_of_nodes(cluster, state), *_of_claims(state)):
        yield finding
    async for finding in _of_classes(api, state):
        yield finding
    async for finding in _of_webhooks(api, state, namespace):
        yield finding
    if state.catalog.has_consumable_capacity and await _kube_scheduler_lacks_the_gate(api):
        yield Finding(
            f"the API server has the feature gate {_GATE} on, and our kube-scheduler has not, so it finds no cards",
            f"add --feature-gates={_GATE}=true to scheduler.kubeScheduler.extraArgs",
        )


def _of_nodes(cluster: Cluster, state: ClaimState) -> Iterator[Finding]:
    family = state.family.names.family
    for name, node in sorted(cluster.ledger.nodes.items()):
        has_cards = any(device.kind.family == family and device.healthy for device in node.inventory.devices)
        if name not in cluster.nodes or not (node.inventory.has_agent and has_cards):
            continue
        problem = decode_agent_status(cluster.nodes[name].metadata.annotations.get(AGENT_STATUS)).dra_problem
        if problem:
            cause, _, cure = problem.partition("; ")
            yield Finding(f"node {name} serves no claims: {cause}", cure or "read its agent's log")
        elif name not in state.catalog.node_names and not node.closed_to(family):
            yield Finding(f"node {name} publishes no ResourceSlice", "give its agent --dra, as dra.enabled does")


def _of_claims(state: ClaimState) -> Iterator[Finding]:
    for key, claim in sorted(state.shelf.claims.items.items()):
        results = claim.status.allocation.our_results() if claim.status.allocation else []
        if key not in state.holdings and not all(claim.has_admin_access(result.request) for result in results):
            yield Finding(
                f"claim {claim.full_name} was allocated without our webhook, so no node prepares it",
                "delete its pods; it is then allocated anew",
            )


async def _of_classes(api: Api, state: ClaimState) -> AsyncIterator[Finding]:
    classes = state.shelf.classes.items
    if not is_our_class(classes.get(names.DRIVER)):
        yield Finding(f"DeviceClass {names.DRIVER} is missing, or selects another driver", _UPGRADE)
    waiting = [claim for claim in state.shelf.claims.items.values() if claim.status.allocation is None]
    for name in sorted({name for claim in waiting for name in class_names(claim.spec.devices)} - classes.keys()):
        yield Finding(f"claims wait for DeviceClass {name}, which does not exist", "create it, or correct the claims")
    for name, driver in state.family.peer_classes.items():
        is_theirs = name in classes and not is_our_class(classes[name])
        if is_theirs and not await list_of(api, names.SLICES, ResourceSlice, fields=f"spec.driver={driver}"):
            yield Finding(
                f"DeviceClass {name} is for the driver {driver}, which publishes no devices, so its claims wait",
                f"delete the class, and {_UPGRADE}, which makes one for our cards",
            )


async def _of_webhooks(api: Api, state: ClaimState, namespace: str) -> AsyncIterator[Finding]:
    entries = {entry.name for configuration in await webhook_configurations(api) for entry in configuration.webhooks}
    if _ALLOCATIONS_ENTRY not in entries:
        yield Finding(f"no webhook {_ALLOCATIONS_ENTRY} is configured, so no claim is given a card", _UPGRADE)
        return
    if not is_our_class(state.shelf.classes.items.get(names.DRIVER)):
        return
    path = namespaced_path(namespace, "resourceclaims", group=names.GROUP)
    try:
        made = await api.try_create(path, _probe(), ResourceClaim)
    except ApiError as error:
        if "failed calling webhook" not in str(error):
            raise
        yield Finding(f"no claim can be created: {error}", "check that the scheduler's pods are ready, and have --dra")
        return
    if not any(config.opaque.kind == SHARE for config in made.spec.devices.config or ()):
        yield Finding("claims miss our webhook, and may get a whole card in place of a share", _UPGRADE)


def _probe() -> dict[str, Any]:
    exactly = {"deviceClassName": names.DRIVER, "capacity": {"requests": {"memory": "1Gi"}}}
    devices = {"requests": [{"name": "probe", "exactly": exactly}]}
    return {"metadata": {"generateName": "slicewise-doctor-"}, "spec": {"devices": devices}}


async def _kube_scheduler_lacks_the_gate(api: Api) -> bool:
    minor = (await api.get("/version", _Version)).minor.rstrip("+")
    if not minor.isdecimal() or int(minor) >= _FIRST_WITH_THE_GATE_ON:
        return False
    for deployment in await list_of(api, DEPLOYMENTS, Workload, labels=our_component("scheduler")):
        words = [word for each in deployment.pod_spec.containers for word in (*each.command, *each.args)]
        if not any(f"{_GATE}=true" in word for word in words):
            return True
    return False
