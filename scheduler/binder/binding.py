"""A pod's Binding, and the annotations by which it tells the node's plugins what the pod was given."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from placement.ledger.records import Plan
from placement.state.node import NodeState
from protocol import keys
from protocol.codecs.assignment import encode_typed_segments
from protocol.codecs.partitions import State, encode_partitions, plan_partitions
from protocol.family import Family, Served
from protocol.objects import Pod
from protocol.quota import deadline_scope


class PlanDescription(NamedTuple):
    annotations: dict[str, str]
    locks: list[str]
    """The keys of the node locks to take, in an order that all binds share. Some families need none."""


def describe_plan(plan: Plan, node: NodeState, *, under_quota: bool) -> PlanDescription:
    annotations = {keys.QUOTA_SCOPE: deadline_scope(plan.pod)} if under_quota else {}
    locks = set()
    for name in dict.fromkeys(claim.request.family for claim in plan.fitter.demand.claims):
        family, containers = plan.fitter.families[name], _served_by(name, plan, node)
        granted = [pair for served in containers for pair in served.granted]
        if all(device.kind.is_foreign for device, _ in granted):
            continue  # No plugin would read an assignment, or release a lock.
        handoff = family.handoff(granted)
        annotations |= _common_annotations(plan)
        annotations |= _assignment_annotations(plan.pod, containers, family)
        annotations |= handoff.annotations
        annotations |= family.plugin_annotations(plan.node, containers)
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


def _served_by(family_name: str, plan: Plan, node: NodeState) -> list[Served]:
    """Every container, in start order."""
    devices = {device.id: device for device in node.inventory.devices}
    containers = {container.name: Served(container.name, None, ()) for container, _ in plan.pod.containers()}
    for claim, grants in zip(plan.fitter.demand.claims, plan.assignment, strict=True):
        if claim.request.family == family_name and claim.request.rule is None:
            granted = [(devices[grant.device_id], grant) for grant in grants]
            containers[claim.container] = Served(claim.container, claim.request, granted)
    return list(containers.values())


def _assignment_annotations(pod: Pod, containers: Sequence[Served], family: Family) -> dict[str, str]:
    names = family.names
    assignment = encode_typed_segments([family.written(*pair) for pair in served.granted] for served in containers)
    annotations = {names.allocated: assignment}
    if names.to_allocate:
        annotations[names.to_allocate] = assignment
    if not names.partitions:
        return annotations

    partitions = plan_partitions(([grant for _, grant in served.granted] for served in containers), State.CREATED)
    if partitions:
        annotations[names.partitions] = encode_partitions(partitions)
    elif names.partitions in pod.metadata.annotations:
        annotations[names.partitions] = ""  # An earlier scheduler's plan. A Binding cannot remove a key.
    return annotations
