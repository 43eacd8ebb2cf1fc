"""Reading and writing the ConfigMap of moves, for the scheduler and for `slicewise defrag`."""

from collections.abc import Mapping

from kube.api import Api, namespaced_path
from protocol.codecs.moves import NAME, Moves, decode_moves
from protocol.errors import InputError
from protocol.objects import ConfigMap, Object, Record
from protocol.queues.tickets import movable_mark


class _Namespaces(Record):
    items: list[Object]


async def read_movable_namespaces(api: Api) -> set[str]:
    """Raises ApiError."""
    namespaces = (await api.get("/api/v1/namespaces", _Namespaces)).items
    return {each.metadata.name for each in namespaces if movable_mark(each.metadata)}


class MovesStore:
    """Its methods raise ApiError and InputError."""

    def __init__(self, api: Api, namespace: str) -> None:
        self.title = f"ConfigMap {namespace}/{NAME}"
        self._api = api
        self._namespace = namespace
        self._path = namespaced_path(namespace, "configmaps", NAME)
        self._stored: ConfigMap | None = None

    async def read(self) -> Moves:
        self._stored = await self._api.find(self._path, ConfigMap)
        try:
            return decode_moves(self._stored)
        except InputError as error:
            raise InputError(f"{self.title} cannot be used: {error}; delete it") from None

    async def write(self, data: Mapping[str, str], *, if_unchanged: bool = True) -> None:
        """Unchanged since the last read or write."""
        if self._stored is None:
            body = {"metadata": {"name": NAME}, "data": data}
            await self._api.create(namespaced_path(self._namespace, "configmaps"), body)
            self._stored = await self._api.get(self._path, ConfigMap)
        else:
            metadata = {"resourceVersion": self._stored.metadata.resource_version} if if_unchanged else {}
            self._stored = await self._api.patch(self._path, {"metadata": metadata, "data": data}, ConfigMap)
