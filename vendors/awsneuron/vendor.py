"""AWS Neuron: whole devices that lie in a row, or single cores of one."""

import time
from collections.abc import Iterable, Mapping, Sequence

from protocol.codecs.register import MAX_DEVICES
from protocol.devices import MAX_PLACES, MILLI_PER_CORE, Amount, Device, Grant, Kind, Offer, mask_of
from protocol.errors import InputError
from protocol.family import Completion, Scene, Served
from protocol.objects import Container, Node
from protocol.quantity import whole_quantity
from protocol.refusals import Reason, Refusal
from protocol.requests import Request
from protocol.resources import invalid_value, whole_number
from vendors.common.description import Description, FromCapacity, PodKeys, Selectors
from vendors.common.optional import OptionalVendor, Setting
from vendors.common.third_party import SampleNode, ThirdPartyFamily, refuse_zero

_WORD = "AWSNeuron"
_ID_PATTERN = "{node}-AWSNeuron-{index}"
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_IDS, _TIME, _ALLOCATED, _TYPE = "AWS_NEURON_IDS", "NEURON_ALLOC_TIME", "NEURON_ALLOCATED", "NEURON_RESOURCE_TYPE"
_NODE = "aws.amazon.com/predicate-node"
_RING, _TORUS = "ring", "torus"
_COUNTS_IN_A_TORUS = (4, 8, 16)
_CORES_A_DEVICE = 2  # Of a request. Some devices have more.


class Neuron(ThirdPartyFamily):
    """A request's `parts` are the cores that it takes of each device, or 0 if it asks for devices.

    In the assignment, the cores are a mask. A grant of single cores has that mask too, so that no other gets them.
    """

    rereads_requests = True
    own_annotations = plugin_edits = (_IDS, _TIME, _ALLOCATED, _TYPE, _NODE)

    def __init__(self, count_resource: str, cores_resource: str) -> None:
        description = Description(
            word=_WORD,
            count=count_resource,
            devices=FromCapacity(_ID_PATTERN),
            whole_devices=True,
            selectors=Selectors(ids="aws.amazon.com/use-neuron-uuid", not_ids="aws.amazon.com/nouse-neuron-uuid"),
            pod_keys=PodKeys("hami.io/aws-neuron-devices-allocated"),
            lock=None,
        )
        super().__init__(description)
        self.names = self.names._replace(fraction_resource=cores_resource, cores_resource=cores_resource)

    def complete(self, container: Container) -> Completion:
        return Completion(needs_scheduler=self.request(container, {}) is not None)

    def request(self, container: Container, annotations: Mapping[str, str]) -> Request | None:
        names = self.names
        if container.quantity(names.count_resource) is not None:
            refuse_zero(container, names.count_resource)
            return super().request(container, annotations)
        refuse_zero(container, names.cores_resource)
        cores = whole_number(container, names.cores_resource, most=_CORES_A_DEVICE * MAX_DEVICES)
        if not cores:
            return None
        if cores > 1 and cores % _CORES_A_DEVICE:
            raise invalid_value(container, names.cores_resource, f"must be 1, or a multiple of {_CORES_A_DEVICE}")
        parts = min(cores, _CORES_A_DEVICE)
        return Request(_WORD, cores // parts, selector=self.description.selectors.read(annotations), parts=parts)

    def offers(self, kind: Kind, request: Request) -> Sequence[Offer] | Refusal:
        if request.parts > kind.parts:
            return Refusal(Reason.CARD_CORES, request.parts, kind.parts)
        if not _takes_single_cores(request):
            return super().offers(kind, request)
        starts = range(0, kind.parts - request.parts + 1, request.parts)
        return [Offer(_cost_of(mask_of(start, request.parts))) for start in starts]

    def devices_from_capacity(self, node: Node) -> Sequence[Device]:
        names, capacity = self.names, node.status.capacity
        count = whole_quantity(capacity.get(names.count_resource, 0)) or 0
        if not count:
            return ()
        cores = (whole_quantity(capacity.get(names.cores_resource, 0)) or 0) // count
        if count > MAX_DEVICES or cores > MAX_PLACES:
            raise InputError(f"{count} devices of {cores} cores are more than {MAX_DEVICES} of {MAX_PLACES}")
        layout = _RING if "inf" in node.metadata.labels.get(_INSTANCE_TYPE, "").lower() else _TORUS
        size = Amount(cores or 1, 0, (cores or 1) * MILLI_PER_CORE)
        kind = Kind(_WORD, _WORD, layout, size, parts=cores)
        return [Device(_ID_PATTERN.format(node=node.metadata.name, index=index), kind, index) for index in range(count)]

    def device_sets(
        self, request: Request, candidates: Sequence[Device], scene: Scene
    ) -> Iterable[Sequence[Device]] | Refusal | None:
        count = request.count
        if count == 1:
            return None
        is_ring = candidates[0].kind.mode == _RING
        by_index = {device.index: device for device in candidates}
        starts = range(0, len(scene.devices), 1 if is_ring else count) if is_ring or count in _COUNTS_IN_A_TORUS else ()
        runs = [range(start, start + count) for start in starts]
        sets = [[by_index[index] for index in run] for run in runs if all(index in by_index for index in run)]
        rule = "they must be in a row" if is_ring else "this node gives 1, or an aligned row of 4, 8 or 16"
        return sets or Refusal(Reason.ARRANGEMENT, count, len(candidates), rule)

    def written(self, device: Device, grant: Grant) -> tuple[str, Grant]:
        mask = grant.cost.mask or mask_of(0, grant.cost.cores)
        return _WORD, grant._replace(cost=Amount(1, 0, mask * MILLI_PER_CORE))

    def held(self, request: Request, grant: Grant) -> Grant:
        cost = _cost_of(grant.cost.cores & mask_of(0, MAX_PLACES))
        return grant._replace(cost=cost if _takes_single_cores(request) else cost._replace(mask=0))

    def plugin_annotations(self, node_name: str, containers: Sequence[Served]) -> Mapping[str, str]:
        annotations = {_TIME: str(time.time_ns()), _ALLOCATED: "false", _NODE: node_name}
        ids = []
        for _, request, granted in containers:
            for device, grant in granted:
                if request is None or not request.parts:
                    ids.append(device.index)
                    continue
                annotations[_TYPE] = self.names.cores_resource
                mask, cores = grant.cost.mask or mask_of(0, request.parts), device.kind.parts
                ids += [device.index * cores + core for core in range(cores) if mask & (1 << core)]
        return annotations | {_IDS: ",".join(map(str, ids))}

    def sample_node(self, name: str, count: int) -> SampleNode:
        capacity = {self.names.count_resource: count, self.names.cores_resource: _CORES_A_DEVICE * count}
        return SampleNode(capacity, labels={_INSTANCE_TYPE: "inf2.48xlarge"})


def _takes_single_cores(request: Request) -> bool:
    return bool(request.parts) and request.count == 1


def _cost_of(mask: int) -> Amount:
    return Amount(1, 0, mask.bit_count() * MILLI_PER_CORE, mask)


VENDOR = OptionalVendor(
    name="awsneuron",
    title="AWS Neuron",
    build=lambda values: [Neuron(values["resourceCountName"], values["resourceCoreName"])],
    settings=(
        Setting("resourceCountName", "--neuron-name", "aws.amazon.com/neuron", "the number of whole devices"),
        Setting("resourceCoreName", "--neuron-cores", "aws.amazon.com/neuroncore", "the number of cores"),
    ),
)
