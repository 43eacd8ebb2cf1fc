"""A ledger filled from API objects, the way the scheduler fills it."""

import tempfile
import time
from pathlib import Path

from lab.nodes import emulated_drivers
from placement.ledger.ledger import Ledger
from placement.state.inventory import read_inventory
from protocol.booking import read_booking
from protocol.codecs.register import encode_register
from protocol.codecs.reports import encode_links
from protocol.refusals import Refusal
from protocol.topology import build_topology, encode_topology
from scheduler.settings import SchedulerSettings
from tests.builders import ALLOCATED, as_node, as_pod, card, node, share, unique
from vendors.catalog import all_families

SETTINGS = SchedulerSettings(all_families())


def inventory_of(raw_node):
    return read_inventory(as_node(raw_node), SETTINGS.families)


def plain_node(places, strengths=None, *, name="n1", kubelet_aligns=False):
    """Cards GPU-0 and on. `strengths` is by pair of numbers."""
    links = {}
    for (one, other), strength in (strengths or {}).items():
        links.setdefault(f"GPU-{one}", {})[f"GPU-{other}"] = links.setdefault(f"GPU-{other}", {})[f"GPU-{one}"] = (
            strength
        )
    topology = build_topology({f"GPU-{number}": place for number, place in enumerate(places)}, links)
    annotations = {
        "slicewise.io/node-nvidia-topology": encode_topology(topology._replace(kubelet_aligns=kubelet_aligns))
    }
    cards = (card(card_id, numa=int(place["numa"])) for card_id, place in zip(topology.ids, places, strict=True))
    return node(*cards, name=name, annotations=annotations)


def emulated_node(layout, *, mode="", name="n1"):
    """As its plugin and kubelet would describe it."""
    annotations, allocatable = {}, {}
    with tempfile.TemporaryDirectory() as state:
        for driver in emulated_drivers(name, layout, mode, state=Path(state)):
            devices, names = driver.poll(), driver.names
            annotations[names.register] = encode_register(devices)
            annotations[names.topology] = encode_topology(driver.topology())
            annotations[names.link_scores] = encode_links(driver.topology().links)
            allocatable |= {each: str(sum(len(driver.tokens(each, d)) for d in devices)) for each in driver.sockets}
    return node(
        name=name, annotations={key: value for key, value in annotations.items() if key}, allocatable=allocatable
    )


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
