"""The description of RDMA NICs. Each is given whole, to one container."""

from collections.abc import Mapping, Sequence

from protocol.codecs.register import MAX_DEVICES
from protocol.devices import Amount, Kind, Offer
from protocol.errors import InputError, quoted
from protocol.objects import Container
from protocol.refusals import Reason, Refusal
from protocol.requests import Request
from protocol.resources import whole_number
from vendors.common.description import DescribedFamily, Description, FromRegister, PodKeys

FAMILY = "RDMA"
BY_COUNT = "slicewise.io/rdma"
IN_PROPORTION = "slicewise.io/rdma-proportional"

_DESCRIPTION = Description(
    word=FAMILY,
    count=BY_COUNT,
    devices=FromRegister("slicewise.io/node-rdma-register", handshake="slicewise.io/node-rdma-handshake"),
    pod_keys=PodKeys("slicewise.io/rdma-devices-allocated", "slicewise.io/rdma-devices-to-allocate"),
)


class Rdma(DescribedFamily):
    def __init__(self, aliases: frozenset[str] = frozenset()) -> None:
        super().__init__(_DESCRIPTION)
        self.names = self.names._replace(
            fraction_resource=IN_PROPORTION, aliases=aliases, topology="slicewise.io/node-rdma-topology"
        )

    def request(self, container: Container, annotations: Mapping[str, str]) -> Request | None:
        count = whole_number(container, BY_COUNT, most=MAX_DEVICES)
        in_proportion = bool(whole_number(container, IN_PROPORTION, most=1))
        if count and in_proportion:
            raise InputError(f"container {quoted(container.name)} asks for {BY_COUNT} and {IN_PROPORTION}; keep one")
        if not count and not in_proportion:
            return None
        return Request(FAMILY, count or 1, follows=True, in_proportion=in_proportion)

    def offers(self, kind: Kind, request: Request) -> Sequence[Offer] | Refusal:
        return (Offer(Amount(slots=1)),)

    def advice(self, request: Request, refusal: Refusal) -> str:
        if refusal.reason is Reason.NODE_UNREGISTERED:
            return "it asks for RDMA NICs, which a plugin serves only with --rdma"
        return "these are the RDMA NICs"
