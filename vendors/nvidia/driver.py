"""NVIDIA's node driver: cards as they are registered, and what a container is given."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace

from protocol.devices import MILLI_PER_CORE, Amount, Device, Grant, Kind
from protocol.family import Names
from vendors.driver import DriverError, Handover
from vendors.nvidia.cards import Card, CardSource
from vendors.nvidia.family import CORE_POLICY_VARIABLE, FAMILY, SHARED_MODE, VISIBLE_DEVICES


@dataclass(frozen=True)
class DriverSettings:
    split_count: int = 10
    memory_scaling: float = 1.0
    core_scaling: float = 1.0
    disable_core_limit: bool = False
    log_level: int = 1
    hook_path: str = "/usr/local"
    features: tuple[str, ...] = ()
    """Of GDRCOPY, GDS and MOFED."""


class NvidiaDriver:
    def __init__(self, source: CardSource, names: Names, settings: DriverSettings) -> None:
        self.names = names
        self.socket_name = f"nvidia-{names.count_resource.rpartition('/')[2]}.sock"
        self._source = source
        self._settings = settings
        self._known: dict[str, Card] = {}

    def poll(self) -> Sequence[Device]:
        absence = "the driver no longer lists it"
        try:
            present = {card.uuid: card for card in self._source.read()}
        except DriverError as error:
            if not self._known:
                raise
            present, absence = {}, str(error)
        if not present and not self._known:
            raise DriverError("NVIDIA's driver lists no usable GPU; check `nvidia-smi -L` on the node")
        self._known |= present
        cards = (card if card.uuid in present else replace(card, fault=absence) for card in self._known.values())
        return [self._device(card) for card in cards]

    def hand_over(self, grants: Sequence[Grant]) -> Handover:
        settings = self._settings
        env = {
            VISIBLE_DEVICES: ",".join(grant.device_id for grant in grants),
            **{f"CUDA_DEVICE_MEMORY_LIMIT_{i}": f"{grant.cost.memory_mib}m" for i, grant in enumerate(grants)},
            "CUDA_DEVICE_SM_LIMIT": str(grants[0].cost.cores),
            "CUDA_DEVICE_MEMORY_SHARED_CACHE": f"{settings.hook_path}/vgpu/{uuid.uuid4()}.cache",
            "LIBCUDA_LOG_LEVEL": str(settings.log_level),
            **{f"NVIDIA_{feature}": "enabled" for feature in settings.features},
        }
        if settings.memory_scaling > 1:
            env["CUDA_OVERSUBSCRIBE"] = "true"
        if settings.disable_core_limit:
            env[CORE_POLICY_VARIABLE] = "disable"
        return Handover(env)

    def close(self) -> None:
        self._source.close()

    def _device(self, card: Card) -> Device:
        settings = self._settings
        cores = _scaled(100, settings.core_scaling)
        capacity = Amount(
            settings.split_count, _scaled(card.memory_mib, settings.memory_scaling), cores * MILLI_PER_CORE
        )
        model = card.name if card.name.startswith(FAMILY) else f"{FAMILY}-{card.name}"
        return Device(card.uuid, Kind(FAMILY, model, SHARED_MODE, capacity), card.index, card.numa, card.fault)


def _scaled(amount: int, factor: float) -> int:
    return int(round(amount * factor, 6))  # Plain truncation would make 100 x 1.15 into 114.
