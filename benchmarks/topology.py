"""What a choice by topology costs beside a plain one, on a node of 16 cards: `python -m benchmarks.topology`."""

import random
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from placement.fit.fitter import Fitter
from placement.state.node import Inventory, NodeState
from protocol.booking import Booking
from protocol.devices import Device
from protocol.objects import Role
from protocol.policy import Affinity, Policy
from protocol.quota import Account
from protocol.requests import Claim, Demand, Request
from protocol.topology import Topology
from vendors.cambricon.driver import MluSettings
from vendors.cambricon.factory import emulated_mlus
from vendors.cambricon.modes import DEFAULT, TOPOLOGY_AWARE
from vendors.catalog import all_families
from vendors.nvidia.driver import DriverSettings, NvidiaDriver
from vendors.nvidia.family import Nvidia
from vendors.nvidia.hardware.emulated import EmulatedCards

_STATES = 500


def _states(devices: Sequence[Device], topology: Topology | None, count: int) -> list[NodeState]:
    """Each with other cards in use, so that no answer can be remembered."""
    rng, states = random.Random(count), []
    inventory = Inventory(tuple(devices), topologies={devices[0].kind.family: topology} if topology else {})
    for _ in range(_STATES):
        states.append(state := NodeState("node", inventory))
        for device in rng.sample(devices, rng.randint(0, min(8, len(devices) - count))):
            state.add(device.id, Booking("node", "pod", {device.id: device.kind.capacity}, (), Account(), {}))
    return states


def _seconds(call: Callable[[NodeState], object], state: NodeState) -> float:
    started = time.perf_counter()
    call(state)
    return time.perf_counter() - started


def _compare(name: str, devices: Sequence[Device], topology: Topology, plain_devices: Sequence[Device]) -> None:
    for count in (1, 2, 4, 8):
        kind = devices[0].kind
        request = Request(kind.family, count, memory_percent=100, resources=frozenset(kind.resources))
        demand = Demand((Claim("main", Role.APP, request),))
        plain, aware = (
            Fitter(demand, Policy(affinity=each), all_families(), Account())
            for each in (Affinity.NONE, Affinity.PREFERRED)
        )
        pairs = zip(_states(plain_devices, None, count), _states(devices, topology, count), strict=True)
        times = [(_seconds(plain.place, one), _seconds(aware.place, other)) for one, other in pairs]
        base, ours = (median(each) * 1e6 for each in zip(*times, strict=True))
        print(f"| {name} | {count} | {base:.0f} µs | {ours:.0f} µs | {ours / base:.1f} | {times[0][1] * 1e3:.1f} ms |")


def main() -> None:
    print("| Node | Cards | Plain | By topology | Ratio | The first time |\n|---|---|---|---|---|---|")
    for layout in ("16xA100-40GB", "16xA30"):
        driver = NvidiaDriver(EmulatedCards(layout, node_name="node"), Nvidia().names, DriverSettings())
        _compare(layout, devices := driver.poll(), driver.topology(), devices)
    for layout in ("16xMLU290", "16xMLU370-X8"):
        with tempfile.TemporaryDirectory() as folder:
            plain, linked = (
                emulated_mlus(layout, MluSettings(mode), node_name="node", state_dir=Path(folder))
                for mode in (DEFAULT, TOPOLOGY_AWARE)
            )
            _compare(layout, linked.poll(), linked.topology(), plain.poll())


if __name__ == "__main__":
    main()
