"""The scheduler's settings, in a ConfigMap where the tools find them."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from protocol.errors import InputError, quoted
from protocol.text import decode_json

NAMESPACE, NAME = "kube-public", "slicewise"

_VERSION = "1"


class PublishedSettings(NamedTuple):
    flags: list[str]
    namespace: str
    """The scheduler's own."""
    device_config: str = ""


def encode_settings(settings: PublishedSettings) -> dict[str, str]:
    return {
        "version": _VERSION,
        "flags": msgspec.json.encode(settings.flags).decode(),
        "namespace": settings.namespace,
        "device-config.yaml": settings.device_config,
    }


def decode_settings(data: Mapping[str, str]) -> PublishedSettings:
    """Raises InputError."""
    if data.get("version") != _VERSION:
        raise InputError(f"its version is {quoted(data.get('version', ''))}; install a newer slicewise command")
    flags = decode_json(data.get("flags", "[]"), list[str], what="its key flags")
    return PublishedSettings(flags, data.get("namespace", "kube-system"), data.get("device-config.yaml", ""))
