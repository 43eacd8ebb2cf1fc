"""The cards of a node that runs NVIDIA's own plugin. Only their number is sure, and its kubelet picks among them."""

from collections.abc import Sequence

from protocol.codecs.register import MAX_DEVICES
from protocol.devices import FOREIGN_MODE, MILLI_PER_CORE, Amount, Device, Kind, Offer
from protocol.objects import Node
from protocol.quantity import whole_quantity
from protocol.refusals import Reason, Refusal
from protocol.requests import Request, Selector
from vendors.nvidia.sharing import FAMILY
from vendors.nvidia.written import BYTES_FROM

_ALL_COMPUTE = 100 * MILLI_PER_CORE
_NOT_ALLOCATABLE = "the kubelet does not count it as allocatable; read the log of the node's device plugin"


def foreign_cards(node: Node, resource: str) -> Sequence[Device]:
    """Model and size are from the labels of GPU Feature Discovery. Without those, the size is 0."""
    allocatable = whole_quantity(node.status.allocatable.get(resource, 0)) or 0
    count = max(whole_quantity(node.status.capacity.get(resource, 0)) or 0, allocatable)
    if not count:
        return ()
    labels = node.metadata.labels
    product = labels.get("nvidia.com/gpu.product", "")
    model = product if product.startswith(FAMILY) else f"{FAMILY}-{product}".rstrip("-")
    card_mib = whole_quantity(labels.get("nvidia.com/gpu.memory", "")) or 0
    time_slices = whole_quantity(labels.get("nvidia.com/gpu.replicas", "")) or 1
    memory_mib = card_mib // time_slices if card_mib < BYTES_FROM else 0
    kind = Kind(FAMILY, model, FOREIGN_MODE, Amount(1, memory_mib, _ALL_COMPUTE))
    return [
        Device(f"{node.metadata.name}-gpu-{index}", kind, index, fault="" if index < allocatable else _NOT_ALLOCATABLE)
        for index in range(min(count, MAX_DEVICES))
    ]


def offer_foreign_card(kind: Kind, request: Request) -> Sequence[Offer] | Refusal:
    selector = request.selector
    is_whole = request.memory_percent == 100 and request.compute_milli == _ALL_COMPUTE
    if not is_whole:
        return Refusal(Reason.CARD_TYPE, detail="another plugin serves the node, and gives out only whole cards")
    if selector.ids or selector.not_ids or (request.same_numa and request.count > 1):
        return Refusal(Reason.CARD_TYPE, detail="another plugin serves the node, and lets nobody choose among cards")
    if kind.model == FAMILY and (selector.models or selector.not_models):
        return Refusal(Reason.CARD_TYPE, detail="the node has no label nvidia.com/gpu.product to tell its model")
    if not _allows_label(selector, kind.model) or (selector.modes and FOREIGN_MODE not in selector.modes):
        return Refusal(Reason.CARD_TYPE)
    return (Offer(kind.capacity, needs_idle=True),)


def _allows_label(selector: Selector, model: str) -> bool:
    """A label has dashes for a name's spaces."""
    models = tuple(item.replace(" ", "-") for item in selector.models)
    not_models = tuple(item.replace(" ", "-") for item in selector.not_models)
    return Selector(models, not_models).allows_model(model)
