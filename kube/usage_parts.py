"""Reading the ConfigMaps that hold the usage of past days and months."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from kube.api import Api, namespaced_path
from protocol.codecs.usage import MOST_PARTS, Totals, decode_part, part_name
from protocol.errors import InputError
from protocol.objects import ConfigMap


class Part(NamedTuple):
    name: str
    stored: ConfigMap | None
    periods: dict[str, Totals]
    problem: str = ""


async def read_parts(api: Api, namespace: str) -> AsyncIterator[Part]:
    """All that may exist, since somebody may have deleted one. Raises ApiError."""
    for name in map(part_name, range(1, MOST_PARTS + 1)):
        stored = await api.find(namespaced_path(namespace, "configmaps", name), ConfigMap)
        try:
            periods = decode_part(stored.data) if stored else {}
        except InputError as error:
            yield Part(name, stored, {}, f"ConfigMap {namespace}/{name} is left out: {error}")
        else:
            yield Part(name, stored, periods)
