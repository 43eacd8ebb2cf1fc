"""A pod's Binding, and the annotations by which it tells the node's plugins what the pod was given."""

import time

from placement.ledger.ledger import Plan
from placement.state.node import NodeState
from protocol import keys
from protocol.codecs.assignment import encode_for_pod
from protocol.codecs.partitions import State, encode_partitions, plan_partitions
from protocol.objects import Pod
from protocol.quota import deadline_scope


def describe_plan(plan: Plan, node: NodeState, *, under_quota: bool) -> tuple[dict[str, str], list[str]]:
    """The annotations, and the node locks to take for them, in an order that all binds share."""
    now = str(int(time.time()))
    annotations = {
        keys.ASSIGNED_NODE: plan.node,
        keys.ASSIGNED_TIME: now,
        keys.BIND_TIME: now,
        keys.BIND_PHASE: keys.BindPhase.ALLOCATING.value,
    }
    if under_quota:
        annotations[keys.QUOTA_SCOPE] = deadline_scope(plan.pod)
    locks = set()
    devices = {device.id: device for device in node.inventory.devices}
    served = list(zip(plan.fitter.demand.claims, plan.assignment, strict=True))
    for name, family in plan.fitter.families.items():
        if grants := {claim.container: granted for claim, granted in served if claim.request.family == name}:
            value = encode_for_pod(plan.pod, grants, family=name)
            annotations |= {family.names.allocated: value, family.names.to_allocate: value}
            in_order = (grants.get(container.name, ()) for container, _ in plan.pod.containers())
            if partitions := plan_partitions(in_order, State.CREATED):
                annotations[family.names.partitions] = encode_partitions(partitions)
            elif family.names.partitions in plan.pod.metadata.annotations:
                annotations[family.names.partitions] = ""  # An earlier scheduler's plan. A Binding cannot remove a key.
            handoff = family.handoff([(devices[each.device_id], each) for own in grants.values() for each in own])
            annotations |= handoff.annotations
            locks.add(handoff.lock)
    return annotations, sorted(locks)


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
