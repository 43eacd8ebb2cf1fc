"""How strongly real cards are linked, on HAMi's scale: their path over PCIe, and 100 for each NVLink."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pynvml

from protocol.topology import ONE_LINK, Links

_SWITCH = "NVSwitch"
_PATH_STRENGTHS = {
    pynvml.NVML_TOPOLOGY_INTERNAL: 60,
    pynvml.NVML_TOPOLOGY_SINGLE: 50,
    pynvml.NVML_TOPOLOGY_MULTIPLE: 40,
    pynvml.NVML_TOPOLOGY_HOSTBRIDGE: 30,
    pynvml.NVML_TOPOLOGY_NODE: 20,
    pynvml.NVML_TOPOLOGY_SYSTEM: 10,
}


def read_links(handles: Mapping[str, Any]) -> Links:
    """By UUID. What NVML does not tell counts as no link."""
    addresses: dict[str, str] = {}
    for uuid, handle in handles.items():
        with suppress(pynvml.NVMLError):
            addresses[pynvml.nvmlDeviceGetPciInfo(handle).busId.lower()] = uuid
    peers = {uuid: _peers(handle, addresses) for uuid, handle in handles.items()}

    def strength(one: str, other: str) -> int:
        links = peers[one][other] + min(peers[one][_SWITCH], peers[other][_SWITCH])
        return ONE_LINK * links + _path_strength(handles[one], handles[other])

    return {one: {other: strength(one, other) for other in handles if other != one} for one in handles}


def _peers(handle: Any, addresses: Mapping[str, str]) -> Counter[str]:
    peers: Counter[str] = Counter()
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        with suppress(pynvml.NVMLError):
            if pynvml.nvmlDeviceGetNvLinkState(handle, link):
                peers[_peer(handle, link, addresses)] += 1
    return peers


def _peer(handle: Any, link: int, addresses: Mapping[str, str]) -> str:
    """The type comes first, because a switch need not have a PCI address that a virtual machine can see."""
    with suppress(pynvml.NVMLError):
        if pynvml.nvmlDeviceGetNvLinkRemoteDeviceType(handle, link) == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            return _SWITCH
    return addresses.get(pynvml.nvmlDeviceGetNvLinkRemotePciInfo(handle, link).busId.lower(), "")


def _path_strength(one: Any, other: Any) -> int:
    try:
        return _PATH_STRENGTHS.get(pynvml.nvmlDeviceGetTopologyCommonAncestor(one, other), 0)
    except pynvml.NVMLError:
        return 0
