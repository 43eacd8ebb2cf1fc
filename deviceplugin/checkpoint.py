"""The node's own record of the containers that it has served. docs/reference.md gives the format."""

import hashlib
import logging
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from protocol.booking import Holder
from protocol.devices import Amount, Grant
from protocol.errors import InputError
from protocol.objects import Pod, Role
from protocol.text import decode_json
from vendors.atomic import replace_file

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class _Share(msgspec.Struct, omit_defaults=True):
    id: str
    memory_mib: int
    compute_milli: int
    mask: int = 0
    profile: str = ""


class _Container(msgspec.Struct):
    name: str
    role: Role
    family: str
    devices: list[_Share]


class _Entry(msgspec.Struct):
    namespace: str
    name: str
    containers: list[_Container]


class _File(msgspec.Struct):
    version: int
    sha256: str
    pods: msgspec.Raw


class Checkpoint:
    """A file that cannot be read or written never stops the node: the pods' annotations say nearly the same."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "checkpoint.json"
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make {folder}: {error.strerror}; give a writable --state-dir") from None
        self._pods = self._load()

    def served(self, uid: str, family: str) -> list[Holder]:
        containers = entry.containers if (entry := self._pods.get(uid)) else []
        return [
            Holder(
                each.name,
                each.role,
                tuple(Grant(d.id, Amount(1, d.memory_mib, d.compute_milli, d.mask), d.profile) for d in each.devices),
            )
            for each in containers
            if each.family == family
        ]

    def record(self, pod: Pod, family: str, holders: list[Holder]) -> None:
        entry = self._pods.setdefault(pod.metadata.uid, _Entry(pod.metadata.namespace, pod.metadata.name, []))
        for name, role, grants, _ in holders:
            shares = [_Share(grant.device_id, *grant.cost[1:], grant.profile) for grant in grants]
            entry.containers.append(_Container(name, role, family, shares))
        self._save()

    def keep_only(self, is_live: Callable[[str], bool]) -> None:
        """Takes effect on disk with the next record."""
        self._pods = {uid: entry for uid, entry in self._pods.items() if is_live(uid)}

    def _load(self) -> dict[str, _Entry]:
        try:
            file = decode_json(self._path.read_bytes(), _File, what="it")
            if file.version != FORMAT_VERSION:
                raise InputError(f"it has format version {file.version}, and we read {FORMAT_VERSION}")
            if hashlib.sha256(bytes(file.pods)).hexdigest() != file.sha256:
                raise InputError("its checksum is wrong")
            return decode_json(file.pods, dict[str, _Entry], what="it")
        except FileNotFoundError:
            return {}
        except (InputError, OSError) as error:
            aside = self._path.with_suffix(f".unreadable-{time.time_ns()}")
            log.warning("cannot use %s (%s); keeping it as %s and going by annotations", self._path, error, aside.name)
            try:
                self._path.rename(aside)
            except OSError as failure:
                raise InputError(f"cannot move {self._path} aside: {failure}; give a writable --state-dir") from None
            return {}

    def _save(self) -> None:
        pods = msgspec.json.encode(self._pods)
        file = _File(FORMAT_VERSION, hashlib.sha256(pods).hexdigest(), msgspec.Raw(pods))
        try:
            replace_file(self._path, msgspec.json.encode(file), durable=True)
        except OSError as error:
            log.warning("cannot write %s: %s", self._path, error)
