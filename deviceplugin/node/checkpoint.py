"""The node's own record of the containers that it has served. docs/operations.md gives the format."""

import hashlib
import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from protocol.booking import Holder, holder_loads
from protocol.codecs.tree import Consumer
from protocol.devices import Amount, Grant
from protocol.errors import InputError
from protocol.objects import Pod, Role
from protocol.text import decode_json
from vendors.common.atomic import replace_file
from vendors.common.driver import Handover

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class Answer(NamedTuple):
    """The kubelet's ids for one container, and our reply. An entry that was rebuilt has no reply."""

    tokens: Sequence[str] = ()
    reply: Handover | None = None
    owed: Sequence[str] = ()
    """The container's other resources, for which the kubelet will ask too, and gets the same reply."""


class _Share(msgspec.Struct, omit_defaults=True):
    id: str
    memory_mib: int
    compute_milli: int
    mask: int = 0
    profile: str = ""


class _Container(msgspec.Struct, omit_defaults=True):
    name: str
    role: Role
    family: str
    devices: list[_Share]
    tokens: list[str] = msgspec.field(default_factory=list)
    reply: Handover | None = None
    owed: tuple[str, ...] = ()

    @property
    def holder(self) -> Holder:
        grants = (Grant(d.id, Amount(1, d.memory_mib, d.compute_milli, d.mask), d.profile) for d in self.devices)
        return Holder(self.name, self.role, tuple(grants))


class _Entry(msgspec.Struct, omit_defaults=True):
    namespace: str
    name: str
    containers: list[_Container]
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: dict[str, str] = msgspec.field(default_factory=dict)


class _File(msgspec.Struct):
    version: int
    sha256: str
    pods: msgspec.Raw


class Checkpoint:
    """A file that cannot be read or written never stops the node: the pods' annotations say nearly the same."""

    def __init__(self, folder: Path, *, labels: Collection[str] = (), annotations: Collection[str] = ()) -> None:
        self._path = folder / "checkpoint.json"
        self._kept_labels, self._kept_annotations = labels, annotations
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make {folder}: {error.strerror}; give a writable --state-dir") from None
        self._pods = self._load()

    def uids(self) -> Collection[str]:
        return self._pods.keys()

    def served(self, uid: str, family: str) -> list[Holder]:
        return [each.holder for each in self._containers(uid, family)]

    def answers(self, uid: str, family: str) -> list[Answer]:
        return [Answer(each.tokens, each.reply, each.owed) for each in self._containers(uid, family)]

    def consumers(self) -> dict[str, list[Consumer]]:
        """By device. It is derived from the pods' entries, so the two cannot disagree."""
        consumers: dict[str, list[Consumer]] = {}
        for uid, entry in self._pods.items():
            for device_id, load in holder_loads(each.holder for each in entry.containers).items():
                consumer = Consumer(f"{entry.namespace}/{entry.name}/{uid}", load, entry.labels, entry.annotations)
                consumers.setdefault(device_id, []).append(consumer)
        return consumers

    def record(self, pod: Pod, family: str, holders: list[Holder], answers: Sequence[Answer] = ()) -> None:
        """`answers` are those of the last holders."""
        metadata = pod.metadata
        entry = self._pods.setdefault(metadata.uid, _Entry(metadata.namespace, metadata.name, []))
        entry.labels = _only(self._kept_labels, metadata.labels)
        entry.annotations = _only(self._kept_annotations, metadata.annotations)
        padded = *[Answer()] * (len(holders) - len(answers)), *answers
        for holder, (tokens, reply, owed) in zip(holders, padded, strict=True):
            entry.containers.append(
                _Container(*holder[:2], family, _shares(holder), sorted(tokens), reply, tuple(owed))
            )
        self._save()

    def resize(self, uid: str, family: str, holders: Sequence[Holder]) -> None:
        for container, holder in zip(self._containers(uid, family), holders, strict=True):
            container.devices = _shares(holder)
        self._save()

    def settle(self, uid: str, family: str, resource: str) -> None:
        last = self._containers(uid, family)[-1]
        last.owed = tuple(each for each in last.owed if each != resource)
        self._save()

    def keep_only(self, is_live: Callable[[str], bool]) -> None:
        if len(live := {uid: entry for uid, entry in self._pods.items() if is_live(uid)}) < len(self._pods):
            self._pods = live
            self._save()

    def _containers(self, uid: str, family: str) -> list[_Container]:
        return [each for each in entry.containers if each.family == family] if (entry := self._pods.get(uid)) else []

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
            log.warning("cannot use %s (%s); keeping it as %s, and rebuilding it", self._path, error, aside.name)
            with suppress(OSError):  # The next write then warns of the folder.
                self._path.rename(aside)
            return {}

    def _save(self) -> None:
        pods = msgspec.json.encode(self._pods)
        file = _File(FORMAT_VERSION, hashlib.sha256(pods).hexdigest(), msgspec.Raw(pods))
        try:
            replace_file(self._path, msgspec.json.encode(file), durable=True)
        except OSError as error:
            log.warning("cannot write %s: %s", self._path, error)


def _shares(holder: Holder) -> list[_Share]:
    return [_Share(grant.device_id, *grant.cost[1:], grant.profile) for grant in holder.grants]


def _only(keys: Collection[str], values: Mapping[str, str]) -> dict[str, str]:
    return {key: values[key] for key in keys if key in values}
