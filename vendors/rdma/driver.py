"""The node driver for RDMA NICs."""

from collections.abc import Callable, Collection, Sequence

from protocol.devices import Amount, Device, Kind
from protocol.errors import InputError
from protocol.topology import NUMA, Topology, build_topology, without_gaps
from vendors.common.driver import Driver, DriverError, Handover, Tenant
from vendors.rdma.family import BY_COUNT, FAMILY, IN_PROPORTION, Rdma
from vendors.rdma.nics import Nic


class RdmaDriver(Driver):
    def __init__(self, read: Callable[[], Sequence[Nic]], *, hidden: Collection[str] = ()) -> None:
        self.names = Rdma().names
        self.sockets = {BY_COUNT: "slicewise-rdma.sock", IN_PROPORTION: "slicewise-rdma-prop.sock"}
        self._read = read
        self._hidden = hidden
        self._known: dict[str, Nic] = {}

    def poll(self) -> Sequence[Device]:
        absence = "the kernel no longer lists it"
        try:
            present = {nic.name: nic for nic in self._read() if nic.name not in self._hidden}
        except (DriverError, InputError) as error:
            present, absence = {}, str(error)
            if not self._known:
                raise DriverError(absence) from None
        self._known = {name: nic._replace(fault=absence) for name, nic in self._known.items()} | present
        if not self._known:
            raise DriverError("the kernel lists no RDMA NIC; check `ibv_devices` and --filter-devices")
        return [_device(nic, index) for index, nic in enumerate(self._known.values())]

    def topology(self) -> Topology:
        return build_topology(without_gaps({name: nic.place for name, nic in self._known.items()}), {})

    def hand_over(self, tenant: Tenant) -> Handover:
        nics = [self._known[grant.device_id] for grant in tenant.grants]
        names = ",".join(nic.name for nic in nics)
        return Handover(
            # NCCL matches prefixes unless the list starts with "=", and mlx5_1 is a prefix of mlx5_10.
            env={"SLICEWISE_RDMA_DEVICES": names, "NCCL_IB_HCA": f"={names}"},
            device_nodes=list(dict.fromkeys(node for nic in nics for node in nic.device_nodes)),
        )


def _device(nic: Nic, index: int) -> Device:
    kind = Kind(FAMILY, nic.model, mode="", capacity=Amount(slots=1), parts=1)
    return Device(nic.name, kind, index, numa=int(nic.place.get(NUMA, 0)), fault=nic.fault)
