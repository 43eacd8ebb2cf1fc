"""An autoscaler's question: would this pod fit an empty node like one of these? Nothing is reserved or written."""

import time
from collections import Counter
from dataclasses import replace

from msgspec import structs

from placement.claims.rule import ClaimRule
from placement.fit.fitter import Fitter
from placement.ledger.ledger import Ledger
from placement.state.inventory import read_inventory
from placement.state.node import Inventory
from placement.steps import Steps, run_to_end
from protocol.family import Families
from protocol.objects import Node
from protocol.requests import Claim
from protocol.topology import NUMA, build_topology
from scheduler import wire


def run_trial(fitter: Fitter, nodes: wire.NodeList, families: Families) -> wire.FilterResult:
    return run_to_end(trial_steps(fitter, nodes, families))


def trial_steps(fitter: Fitter, nodes: wire.NodeList, families: Families) -> Steps[wire.FilterResult]:
    if any(claim.request.rule for claim in fitter.demand.claims):
        demand = fitter.demand._replace(claims=tuple(map(_for_a_new_node, fitter.demand.claims)))
        fitter = Fitter(demand, fitter.policy, fitter.families, fitter.account)
    scratch = Ledger(clock=time.monotonic)
    sent = {}
    for raw in nodes.items or ():
        node = wire.decode_node(raw)
        sent[node.metadata.name] = raw
        scratch.set_inventory(node.metadata.name, _as_new(node, families))
        yield
    survey = scratch.survey(fitter, list(sent))
    yield from survey.update(until_one_fits=True)
    for name, _ in scratch.fits(fitter, survey.findings.not_refused()):
        return wire.FilterResult(nodes=wire.NodeList([sent[name]]))
    return wire.FilterResult(nodes=wire.NodeList([]), failed_nodes=(yield from survey.findings.messages()))


def _for_a_new_node(claim: Claim) -> Claim:
    rule = claim.request.rule
    if not isinstance(rule, ClaimRule):
        return claim
    return claim._replace(request=structs.replace(claim.request, rule=rule.for_a_new_node()))


def _as_new(node: Node, families: Families) -> Inventory:
    """A template is a copy of a group's node, whose faults a new one would not have, or only its labels."""
    copied = read_inventory(node, families)
    devices = [replace(device, fault="") for device in copied.devices]
    topologies = dict(copied.topologies)
    slots: Counter[str] = Counter()
    for name, family in families.items():
        if not any(device.kind.family == name for device in devices):
            devices += (foreseen := family.devices_from_labels(node.metadata.labels))
            if foreseen:  # On an empty node, any affinity can be met.
                topologies[name] = build_topology({device.id: {NUMA: "0"} for device in foreseen}, {})
    for device in devices:
        if not device.kind.resources:
            slots[families[device.kind.family].names.count_resource] += device.kind.capacity.slots
    return Inventory(tuple(devices), {**copied.allocatable, **slots}, topologies=topologies)
