"""AMD. A pod asks for a percentage of the compute, and is given whole compute units."""

import re
from collections.abc import Mapping, Sequence

from protocol.devices import MILLI_PER_CORE, Amount, Device, Grant, Kind, Offer
from protocol.family import Figures
from protocol.objects import Container
from protocol.refusals import Reason, Refusal
from protocol.requests import Request
from protocol.resources import invalid_value
from vendors.common.description import ALL_CORES, Cores, Description, FromRegister, Memory, Selectors
from vendors.common.optional import OptionalVendor, Setting, Values
from vendors.common.third_party import Sample, ThirdPartyFamily


class Amd(ThirdPartyFamily):
    """A device's cores, and those of a grant, are compute units. Those of a request and of a quota are percent."""

    rereads_requests = True

    def request(self, container: Container, annotations: Mapping[str, str]) -> Request | None:
        request = super().request(container, annotations)
        if request and not request.compute_milli:
            raise invalid_value(container, self.names.cores_resource, f"must be from 1 to {ALL_CORES}")
        return request

    def offers(self, kind: Kind, request: Request) -> Sequence[Offer] | Refusal:
        offers = super().offers(kind, request)
        if isinstance(offers, Refusal):
            return offers
        units = max(kind.capacity.cores * request.compute_milli // (ALL_CORES * MILLI_PER_CORE), 1)
        return (Offer(offers[0].cost._replace(compute_milli=units * MILLI_PER_CORE)),)

    def figures(self, request: Request) -> Figures:
        return Figures(cores=range(1, ALL_CORES + 1))

    def written(self, device: Device, grant: Grant) -> tuple[str, Grant]:
        return re.sub("[,:;]", " ", device.kind.model), grant

    def counted(self, request: Request, cost: Amount) -> Amount:
        return cost._replace(compute_milli=request.compute_milli)

    def cores_in_metrics(self, kind: Kind, cores: int) -> int:
        return round(ALL_CORES * cores / (kind.capacity.cores or 1))

    def advice(self, request: Request, refusal: Refusal) -> str:
        return "these cores are compute units" if (refusal.others or refusal).reason is Reason.CARD_CORES else ""


def _families(values: Values) -> list[Amd]:
    description = Description(
        word="AMD",
        count=values["resourceCountName"],
        memory=Memory(values["resourceMemoryName"]),
        cores=Cores(values["resourceCoreName"], default=ALL_CORES),
        devices=FromRegister("hami.io/node-amd-register"),
        selectors=Selectors(
            models="amd.com/use-gputype",
            not_models="amd.com/nouse-gputype",
            ids="amd.com/use-gpu-uuid",
            not_ids="amd.com/nouse-gpu-uuid",
        ),
    )
    return [Amd(description, Sample("AMD_Instinct_MI300X", 10, 196608, cores=304))]


VENDOR = OptionalVendor(
    name="amd",
    title="AMD",
    build=_families,
    settings=(
        Setting("resourceCountName", "--amd-name", "amd.com/gpu", "the number of cards"),
        Setting("resourceMemoryName", "--amd-memory", "amd.com/gpumem", "MiB of each card"),
        Setting("resourceCoreName", "--amd-cores", "amd.com/gpucores", "the percentage of each one's compute"),
    ),
)
