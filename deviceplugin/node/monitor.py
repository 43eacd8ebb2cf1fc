"""Who is on this node's devices, and what they use. The driver does the measuring and the enforcing."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from deviceplugin.node.view import NodeView
from protocol.devices import Device
from vendors.common.driver import CONTAINER_ID, DeviceUse, Driver, Occupancy, ShareUse


class Measurements(NamedTuple):
    devices: Sequence[tuple[Device, DeviceUse]] = ()
    shares: Sequence[ShareUse] = ()


class Monitor:
    def __init__(self, view: NodeView, driver: Driver, proc: Path = Path("/proc")) -> None:
        self.latest = Measurements()
        self._view = view
        self._driver = driver
        self._proc = proc

    async def run_round(self, devices: Sequence[Device]) -> None:
        """After each poll. While the API server is away, it goes by the pods that it last saw."""
        occupancy = self._view.occupancy(self._driver.names)
        self.latest = await asyncio.to_thread(self._measure, devices, occupancy)

    def _measure(self, devices: Sequence[Device], occupancy: Occupancy) -> Measurements:
        uses = self._driver.uses()
        pids = {process.pid for running in self._driver.processes().values() for process in running if process.pid}
        pids.update(*(use.busy_percent_by_pid for use in uses.values()))
        owned = pids_by_container(pids, {tenant.runtime_id for tenant in occupancy.tenants}, self._proc)
        tenants = [tenant._replace(pids=frozenset(owned.get(tenant.runtime_id, ()))) for tenant in occupancy.tenants]
        shares = self._driver.supervise(occupancy._replace(tenants=tenants))
        return Measurements([(device, uses[device.id]) for device in devices if device.id in uses], shares)


def pids_by_container(pids: Iterable[int], container_ids: Collection[str], proc: Path) -> dict[str, list[int]]:
    """The outermost id in a process's cgroup counts, since a container may name the cgroups inside its own."""
    owned: dict[str, list[int]] = {}
    for pid in pids:
        try:
            found = CONTAINER_ID.findall((proc / f"{pid}/cgroup").read_text(errors="replace"))
        except OSError:
            continue
        if owner := next((each for each in found if each in container_ids), None):
            owned.setdefault(owner, []).append(pid)
    return owned
