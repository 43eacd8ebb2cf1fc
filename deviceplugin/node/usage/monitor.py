"""Who is on this node's devices, and what they use. The driver does the measuring and the enforcing."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from deviceplugin.node.usage.samples import Sample, take_samples
from deviceplugin.node.view import NodeView
from protocol.devices import Device
from vendors.common.driver import CONTAINER_ID, DeviceUse, Driver, Occupancy, ShareUse, Tenant


class Measurements(NamedTuple):
    devices: Sequence[tuple[Device, DeviceUse]] = ()
    shares: Sequence[ShareUse] = ()


class Monitor:
    def __init__(self, view: NodeView, driver: Driver, proc: Path = Path("/proc")) -> None:
        self.latest = Measurements()
        self.samples: dict[str, Sample] = {}
        self._view = view
        self._driver = driver
        self._proc = proc

    async def run_round(self, devices: Sequence[Device]) -> None:
        """After each poll. While the API server is away, it goes by the pods that it last saw."""
        occupancy = self._view.occupancy(self._driver.names)
        self.latest = await asyncio.to_thread(self._measure, devices, occupancy)

    def _measure(self, devices: Sequence[Device], occupancy: Occupancy) -> Measurements:
        uses = self._driver.uses()
        tenants = self._with_pids(occupancy.tenants, uses.values())
        shares = self._driver.supervise(occupancy._replace(tenants=tenants))
        self.samples = take_samples(tenants, devices, uses, self._driver.processes(), shares)
        measured = [(device, uses[device.id]) for device in devices if device.id in uses]
        return Measurements(measured, shares)

    def _with_pids(self, tenants: Sequence[Tenant], uses: Iterable[DeviceUse]) -> list[Tenant]:
        pids: set[int] = set()
        for running in self._driver.processes().values():
            pids.update(process.pid for process in running if process.pid)
        for use in uses:
            pids.update(use.busy_percent_by_pid)
        owned = pids_by_container(pids, {tenant.runtime_id for tenant in tenants}, self._proc)
        return [tenant._replace(pids=frozenset(owned.get(tenant.runtime_id, ()))) for tenant in tenants]


def pids_by_container(pids: Iterable[int], container_ids: Collection[str], proc: Path) -> dict[str, list[int]]:
    """The outermost id in a process's cgroup counts, since a container may name the cgroups inside its own."""
    owned: dict[str, list[int]] = {}
    for pid in pids:
        try:
            found = CONTAINER_ID.findall((proc / f"{pid}/cgroup").read_text(errors="replace"))
        except OSError:
            continue
        known = [container_id for container_id in found if container_id in container_ids]
        if known:
            owned.setdefault(known[0], []).append(pid)
    return owned
