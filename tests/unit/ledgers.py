"""A ledger filled from API objects, the way the scheduler fills it."""

import time

from placement.inventory import read_inventory
from placement.ledger import Ledger
from protocol.booking import read_booking
from protocol.family import by_name
from protocol.refusals import Refusal
from scheduler.settings import SchedulerSettings
from tests.builders import ALLOCATED, as_node, as_pod, share, unique
from vendors.nvidia.family import Nvidia

SETTINGS = SchedulerSettings(by_name(Nvidia()))


def inventory_of(raw_node):
    return read_inventory(as_node(raw_node), SETTINGS.families)


def ledger_of(*nodes, running=(), clock=time.monotonic):
    ledger = Ledger(clock=clock)
    for raw in nodes:
        ledger.set_inventory(raw["metadata"]["name"], inventory_of(raw))
    for raw in running:
        record = as_pod(raw, phase="Running")
        ledger.charge(record.metadata.uid, read_booking(record, SETTINGS.families))
    return ledger


def holding(card_id, mem, cores=0, *, on="n1", name=None):
    annotations = {ALLOCATED: f"{card_id},NVIDIA,{mem},{cores}:;"}
    return share(mem, cores=cores, name=name or unique("holder"), annotations=annotations, nodeName=on)


def fitter_for(raw_pod):
    return SETTINGS.fitter_for(as_pod(raw_pod))


def placed(ledger, raw_pod, on="n1"):
    """Per container, each card with its MiB and cores; or the refusal as text."""
    outcome = ledger.place(fitter_for(raw_pod), on)
    if isinstance(outcome, Refusal):
        return str(outcome)
    return [[(grant.device_id, grant.cost.memory_mib, grant.cost.cores) for grant in grants] for grants in outcome]
