"""The doctor's check of nodes and cards that cannot serve. Their agents say why, as "cause; cure"."""

from collections.abc import Iterator

from placement.state.node import NodeState
from protocol.codecs.agent_status import AGENT_STATUS, decode_agent_status
from protocol.codecs.partitions import State
from protocol.objects import Node
from slicewise.cluster.view import Cluster
from slicewise.diagnosis.finding import Finding
from slicewise.terminal import counted

_READ_THE_LOG = "read the log of the node's device plugin"


def check_faults(cluster: Cluster) -> Iterator[Finding]:
    for name, node in sorted(cluster.nodes.items()):
        yield from _of_node(node, cluster.ledger.nodes.get(name) or NodeState(name))


def _of_node(node: Node, state: NodeState) -> Iterator[Finding]:
    name = state.name
    status = decode_agent_status(node.metadata.annotations.get(AGENT_STATUS))
    for family, said in status.families.items():
        if said.fault:
            yield _finding(f"node {name} serves no {family} device", said.fault, _READ_THE_LOG)
        if said.warning:
            yield _finding(f"pods may fail on node {name}", said.warning, _READ_THE_LOG)
    if status.config_problem:
        yield _finding(f"on node {name}", status.config_problem, "correct the node config")

    told = {said.fault for said in status.families.values()}
    cards_by_fault: dict[str, list[str]] = {}
    for device in state.inventory.devices:
        if device.fault and device.fault not in told:
            cards_by_fault.setdefault(device.fault, []).append(device.id)
    for fault, [first, *others] in cards_by_fault.items():
        more = f", like {len(others)} more," if others else ""
        yield _finding(f"card {first} of node {name}{more} is withdrawn", fault, "mend or reset the card")

    yield from _foreign_instances(state)


def _foreign_instances(state: NodeState) -> Iterator[Finding]:
    profiles_by_card: dict[str, list[str]] = {}
    for instance, pod in state.partitions():
        if instance.state is State.FOREIGN and instance.mask and not pod:
            profiles_by_card.setdefault(instance.device_id, []).append(instance.profile)
    for card, profiles in profiles_by_card.items():
        yield Finding(
            f"card {card} of node {state.name} has {counted(len(profiles), 'MIG instance')} that we did not make "
            f"({', '.join(dict.fromkeys(profiles))}), whose room no pod can have",
            "set devicePlugin.mig.destroyForeign=true (--destroy-foreign-mig), which destroys the idle ones; "
            "or run `nvidia-smi mig -dci` and `nvidia-smi mig -dgi` there",
        )


def _finding(subject: str, cause_and_cure: str, usual_cure: str) -> Finding:
    cause, _, cure = cause_and_cure.partition("; ")
    return Finding(f"{subject}: {cause}", cure or usual_cure)
