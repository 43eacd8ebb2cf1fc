"""Reading a device config or a node config out of its ConfigMap."""

from typing import Any

from protocol.errors import InputError
from protocol.objects import ConfigMap
from vendors.common.userfile import parse_user_text

DEVICE_CONFIG, NODE_CONFIG = "device-config.yaml", "config.json"

Section = dict[str, Any]


def nvidia_section(config_map: ConfigMap) -> Section:
    section = _read(config_map, DEVICE_CONFIG).get("nvidia")
    return section if isinstance(section, dict) else {}


def node_entries(config_map: ConfigMap) -> dict[str, Section]:
    """By the node's name."""
    listed = _read(config_map, NODE_CONFIG).get("nodeconfig")
    entries: dict[str, Section] = {}
    for entry in listed if isinstance(listed, list) else ():
        if isinstance(entry, dict):
            entries.setdefault(str(entry.pop("name", "")).lower(), {}).update(entry)
    return entries


def _read(config_map: ConfigMap, key: str) -> Section:
    """As the agent reads the mounted file, with keys in lower case. One that no plugin could read sets nothing."""
    try:
        return parse_user_text(config_map.data.get(key, "").removeprefix("\N{BYTE ORDER MARK}"), Section, source=key)
    except InputError:
        return {}
