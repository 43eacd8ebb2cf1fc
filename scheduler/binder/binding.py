"""A pod's Binding, and the annotations by which it tells the node's plugins what the pod was given."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from placement.ledger.records import Plan
from placement.state.node import NodeState
from protocol import keys
from protocol.codecs.assignment import encode_for_pod
from protocol.codecs.partitions import State, encode_partitions, plan_partitions
from protocol.devices import Grant
from protocol.family import Names
from protocol.objects import Pod
from protocol.quota import deadline_scope

_GrantsByContainer = Mapping[str, Sequence[Grant]]


class PlanDescription(NamedTuple):
    annotations: dict[str, str]
    locks: list[str]
    """The keys of the node locks to take, in an order that all binds share. Some families need none."""


def describe_plan(plan: Plan, node: NodeState, *, under_quota: bool) -> PlanDescription:
    annotations = {keys.QUOTA_SCOPE: deadline_scope(plan.pod)} if under_quota else {}
    locks = set()
    devices = {device.id: device for device in node.inventory.devices}
    for name, family in plan.fitter.families.items():
        grants = _grants_of_family(plan, name)
        granted = [(devices[grant.device_id], grant) for own in grants.values() for grant in own]
        if all(device.kind.is_foreign for device, _ in granted):
            continue  # No plugin would read an assignment, or release a lock.
        handoff = family.handoff(granted)
        annotations |= _common_annotations(plan)
        annotations |= _assignment_annotations(plan.pod, grants, family.names)
        annotations |= handoff.annotations
        if handoff.lock:
            locks.add(handoff.lock)
    return PlanDescription(annotations, sorted(locks))


def binding_of(pod: Pod, node_name: str, annotations: dict[str, str]) -> dict[str, object]:
    """The API server copies the annotations onto the pod in the write that binds it, if its version still holds."""
    metadata = pod.metadata
    return {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {
            "name": metadata.name,
            "namespace": metadata.namespace,
            "uid": metadata.uid,
            "resourceVersion": metadata.resource_version,
            "annotations": annotations,
        },
        "target": {"apiVersion": "v1", "kind": "Node", "name": node_name},
    }


def _common_annotations(plan: Plan) -> dict[str, str]:
    now = str(int(time.time()))
    return {
        keys.ASSIGNED_NODE: plan.node,
        keys.ASSIGNED_TIME: now,
        keys.BIND_TIME: now,
        keys.BIND_PHASE: keys.BindPhase.ALLOCATING.value,
    }


def _grants_of_family(plan: Plan, family_name: str) -> _GrantsByContainer:
    served = zip(plan.fitter.demand.claims, plan.assignment, strict=True)
    of_containers = ((claim, grants) for claim, grants in served if claim.request.rule is None)
    return {claim.container: grants for claim, grants in of_containers if claim.request.family == family_name}


def _assignment_annotations(pod: Pod, grants: _GrantsByContainer, names: Names) -> dict[str, str]:
    assignment = encode_for_pod(pod, grants, family=names.family)
    annotations = {names.allocated: assignment}
    if names.to_allocate:
        annotations[names.to_allocate] = assignment

    in_start_order = (grants.get(container.name, ()) for container, _ in pod.containers())
    partitions = plan_partitions(in_start_order, State.CREATED)
    if partitions:
        annotations[names.partitions] = encode_partitions(partitions)
    elif names.partitions in pod.metadata.annotations:
        annotations[names.partitions] = ""  # An earlier scheduler's plan. A Binding cannot remove a key.
    return annotations
