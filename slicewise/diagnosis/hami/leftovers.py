"""The doctor's checks for what `helm uninstall` leaves of HAMi, and for the devices that only HAMi serves."""

import re
from collections.abc import AsyncIterator, Iterator

from kube.api import Api
from protocol.family import Names
from protocol.objects import Node, Object
from protocol.refusals import Reason
from slicewise.cluster.view import Cluster
from slicewise.diagnosis import objects
from slicewise.diagnosis.finding import Finding
from slicewise.diagnosis.hami.vendors import vendors_that_are_off
from slicewise.diagnosis.objects import COMPONENT_LABEL, NAME_LABEL, list_of
from slicewise.diagnosis.release.remains import release_namespaces
from slicewise.terminal import counted

_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_HOOK_KINDS = {
    "job": "/apis/batch/v1/jobs",
    "clusterrolebinding": f"{_RBAC}/clusterrolebindings",
    "clusterrole": f"{_RBAC}/clusterroles",
    "rolebinding": f"{_RBAC}/rolebindings",
    "role": f"{_RBAC}/roles",
    "serviceaccount": "/api/v1/serviceaccounts",
}
_SECRET = "hami-scheduler-tls"  # A hook makes it, with no label. Asking by name reads no other Secret.
_NODE_KEY = re.compile(r"(hami|4pd)\.io/node-.*")
_REGISTER_KEY = re.compile(r"hami\.io/node-(.+-register|register-.+)")
_MOST_NAMED = 5


async def check_leftovers(api: Api, cluster: Cluster, *, scheduler_name: str) -> AsyncIterator[Finding]:
    """Raises ApiError."""
    for finding in _other_vendors(cluster):
        yield finding
    if await list_of(api, objects.DEPLOYMENTS, Object, labels=f"{COMPONENT_LABEL}=hami-scheduler"):
        return  # Even at 0 replicas, it is the way back.
    for finding in _stale_annotations(cluster):
        yield finding
    left = await _left_objects(api, scheduler_name)
    for namespace, names in sorted(left.items()):
        where = f"-n {namespace} " if namespace else ""
        yield Finding(f"HAMi has left {', '.join(names)}", f"kubectl delete {where}{' '.join(names)}")


async def _left_objects(api: Api, scheduler_name: str) -> dict[str, list[str]]:
    """As `kind/name`, by namespace."""
    left: dict[str, list[str]] = {}
    for kind, path in _HOOK_KINDS.items():
        for found in await list_of(api, path, Object, labels=f"{NAME_LABEL}=hami"):
            left.setdefault(found.metadata.namespace, []).append(f"{kind}/{found.metadata.name}")
    own_namespaces = (await release_namespaces(api)).values()
    if own_namespaces:
        for lease in await list_of(api, objects.LEASES, Object, fields=f"metadata.name={scheduler_name}"):
            if lease.metadata.namespace not in own_namespaces:
                left.setdefault(lease.metadata.namespace, []).append(f"lease/{scheduler_name}")
    for secret in await list_of(api, "/api/v1/secrets", Object, fields=f"metadata.name={_SECRET}"):
        left.setdefault(secret.metadata.namespace, []).append(f"secret/{_SECRET}")
    return left


def _other_vendors(cluster: Cluster) -> Iterator[Finding]:
    nodes_by_key: dict[str, list[str]] = {}
    for name, node in sorted(cluster.nodes.items()):
        for key in _other_vendors_registers(cluster, node):
            nodes_by_key.setdefault(key, []).append(name)
    for off in vendors_that_are_off(cluster):  # They have a check of their own.
        for key in off.registers:
            nodes_by_key.pop(key, None)
    for key, names in sorted(nodes_by_key.items()):
        yield Finding(
            f"{key} lists devices that we do not serve, on {counted(len(names), 'node')} such as {names[0]}",
            "describe them in the device config, as docs/reference/vendors.md says; "
            f"or if they are gone, {_removal(names, [key])}",
        )


def _other_vendors_registers(cluster: Cluster, node: Node) -> list[str]:
    ours = {family.names.register for family in cluster.settings.families.values()}
    return [key for key in node.metadata.annotations if _REGISTER_KEY.fullmatch(key) and key not in ours]


def _stale_annotations(cluster: Cluster) -> Iterator[Finding]:
    nodes_by_keys: dict[tuple[str, ...], list[str]] = {}
    for name, node in sorted(cluster.nodes.items()):
        if stale := _stale_keys(cluster, node):
            nodes_by_keys.setdefault(stale, []).append(name)
    for keys, names in nodes_by_keys.items():
        problem = f"HAMi has left annotations that no plugin renews on {counted(len(names), 'node')}"
        yield Finding(problem, _removal(names, list(keys)))


def _stale_keys(cluster: Cluster, node: Node) -> tuple[str, ...]:
    if _other_vendors_registers(cluster, node):
        return ()
    keys = {key for key in node.metadata.annotations if _NODE_KEY.fullmatch(key)}
    for names in (family.names for family in cluster.settings.families.values()):
        if names.register not in keys:
            continue
        if is_abandoned(cluster, node, names):
            keys.add(names.handshake)  # A scheduler may write it at any time while the register is there.
        else:
            keys -= {names.register, names.handshake, names.link_scores}
    return tuple(sorted(keys))


def is_abandoned(cluster: Cluster, node: Node, names: Names) -> bool:
    """Whether HAMi's plugin registered the family's devices there, and has stopped since."""
    state = cluster.ledger.nodes.get(node.metadata.name)
    if state is None or state.inventory.has_agent:
        return False
    refusal = state.inventory.closed.get(names.family)
    return refusal is not None and refusal.reason is Reason.NODE_PLUGIN_DOWN


def _removal(node_names: list[str], keys: list[str]) -> str:
    command = f"kubectl annotate node {' '.join(node_names[:_MOST_NAMED])} {' '.join(f'{key}-' for key in keys)}"
    return f"{command}; and so on for the other nodes" if len(node_names) > _MOST_NAMED else command
