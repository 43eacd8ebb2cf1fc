"""Vastai: a pod asks only for a number of devices. In die mode those are dies, several to a board."""

from collections.abc import Sequence

from protocol.devices import Device
from protocol.topology import Topology
from vendors.common.description import Description, FromRegister, PodKeys, Selectors
from vendors.common.optional import OptionalVendor, Setting, Values
from vendors.common.third_party import Sample, ThirdPartyFamily, linked_in_groups


class Vastai(ThirdPartyFamily):
    def board_of(self, device: Device) -> str:
        return _board(device) or device.id

    def topology_of(self, devices: Sequence[Device]) -> Topology | None:
        return linked_in_groups(devices, [_board(device) for device in devices])


def _board(device: Device) -> str | None:
    board = device.custom_info.get("AIC")
    return board if device.custom_info.get("DeviceStrategy") == "die" and isinstance(board, str) else None


def _families(values: Values) -> list[Vastai]:
    description = Description(
        word="Vastai",
        count=values["resourceCountName"],
        devices=FromRegister("hami.io/node-va-register", handshake="hami.io/node-handshake-va", cores=100),
        selectors=Selectors(
            models="vastaitech.com/use-va",
            not_models="vastaitech.com/nouse-va",
            ids="vastaitech.com/use-gpuuuid",
            not_ids="vastaitech.com/nouse-gpuuuid",
        ),
        pod_keys=PodKeys.of("Vastai"),
    )
    return [Vastai(description, Sample(slots=1))]


VENDOR = OptionalVendor(
    name="vastai",
    title="Vastai",
    build=_families,
    settings=(
        Setting(
            "resourceCountName",
            "--vastai-name",
            "vastaitech.com/va",
            "the number of devices",
            values=("vastaiResourceName",),
        ),
    ),
)
