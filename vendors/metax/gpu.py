"""Whole MetaX cards. Their plugin rates each node's links, for each number of cards that a pod may take."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from protocol.devices import Device
from protocol.errors import InputError
from protocol.family import Scene
from protocol.objects import Node
from protocol.requests import Request
from protocol.text import INT32_MAX, decode_json
from vendors.common.description import Description, FromCapacity, PodKeys
from vendors.common.third_party import ThirdPartyFamily

_LOSSES, _SCORES = "metax-tech.com/gpu.topology.losses", "metax-tech.com/gpu.topology.scores"
_UNRATED = INT32_MAX


class MetaxGpu(ThirdPartyFamily):
    def __init__(self, count_resource: str) -> None:
        description = Description(
            word="Metax-GPU",
            count=count_resource,
            devices=FromCapacity("{node}-metax-{index}", memory_mib=65536, cores=100),
            whole_devices=True,
            pod_keys=PodKeys.of("metax-gpu"),
            lock=None,
        )
        super().__init__(description)

    def devices_from_capacity(self, node: Node) -> Sequence[Device]:
        devices = super().devices_from_capacity(node)
        ratings: dict[str, object] = {}
        for key in (_LOSSES, _SCORES):
            if devices and key in node.metadata.annotations:
                with suppress(InputError):  # Only a preference depends on them.
                    ratings[key] = decode_json(node.metadata.annotations[key], dict[int, int], what=key)
        return [replace(device, custom_info=ratings) for device in devices]

    def node_cost(self, request: Request, devices: Sequence[Device], scene: Scene) -> int:
        """The least loss under binpack, and the highest score under spread."""
        by_count = devices[0].custom_info.get(_SCORES if scene.spreads else _LOSSES)
        if not isinstance(by_count, dict):
            return _UNRATED
        rating: int = min(max(by_count.get(len(devices), 0), 0), _UNRATED - 1)
        return _UNRATED - 1 - rating if scene.spreads else rating
