"""The node's own record of the containers and the DRA claims that it has served."""

import hashlib
import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from protocol.accounting.holders import Holder, holder_loads
from protocol.accounting.loads import with_grants
from protocol.codecs.tree import Consumer
from protocol.devices import Amount, Grant
from protocol.dra.booking import Granted
from protocol.errors import InputError
from protocol.objects import Pod, Role
from protocol.text import decode_json
from vendors.common.atomic import replace_file
from vendors.common.claims import CLAIM_CONTAINER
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

    @classmethod
    def of(cls, grant: Grant) -> "_Share":
        cost = grant.cost
        return cls(grant.device_id, cost.memory_mib, cost.compute_milli, cost.mask, grant.profile)

    @property
    def grant(self) -> Grant:
        cost = Amount(slots=1, memory_mib=self.memory_mib, compute_milli=self.compute_milli, mask=self.mask)
        return Grant(self.id, cost, self.profile)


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
        return Holder(self.name, self.role, tuple(share.grant for share in self.devices))


class ClaimResult(msgspec.Struct, frozen=True, omit_defaults=True):
    """One device of a DRA claim."""

    request: str
    device: str
    """As it was published."""
    card: str
    granted: Granted | None = None
    """None under admin access."""
    share_id: str | None = None


class PreparedClaim(msgspec.Struct, frozen=True):
    namespace: str
    name: str
    family: str
    results: tuple[ClaimResult, ...]
    cdi_spec: str

    @property
    def grants(self) -> list[Grant]:
        return [result.granted.grant for result in self.results if result.granted]


class _Entry(msgspec.Struct, omit_defaults=True):
    namespace: str
    name: str
    containers: list[_Container]
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    claim: PreparedClaim | None = None
    """Set if the entry is a DRA claim's, under the claim's UID."""


class _File(msgspec.Struct):
    version: int
    sha256: str
    pods: msgspec.Raw


class Checkpoint:
    """A file that cannot be read or written never stops the node: the pods' annotations say nearly the same."""

    def __init__(self, folder: Path, *, labels: Collection[str] = (), annotations: Collection[str] = ()) -> None:
        self._path = folder / "checkpoint.json"
        self._kept_labels = labels
        self._kept_annotations = annotations
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make {folder}: {error.strerror}; give a writable --state-dir") from None
        self._pods = self._load()

    def uids(self) -> Collection[str]:
        """Of the pods."""
        return [uid for uid, entry in self._pods.items() if entry.claim is None]

    def claims(self) -> dict[str, PreparedClaim]:
        """By UID."""
        return {uid: entry.claim for uid, entry in self._pods.items() if entry.claim}

    def claimed_loads(self, *, without: str = "") -> list[dict[str, Amount]]:
        return [with_grants({}, claim.grants) for uid, claim in self.claims().items() if uid != without]

    def record_claim(self, uid: str, claim: PreparedClaim) -> None:
        container = _Container(CLAIM_CONTAINER, Role.APP, claim.family, [_Share.of(grant) for grant in claim.grants])
        self._pods[uid] = _Entry(claim.namespace, claim.name, [container], claim=claim)
        self._save()

    def drop_claim(self, uid: str) -> None:
        del self._pods[uid]
        self._save()

    def served(self, uid: str, family: str) -> list[Holder]:
        return [container.holder for container in self._containers(uid, family)]

    def answers(self, uid: str, family: str) -> list[Answer]:
        containers = self._containers(uid, family)
        return [Answer(container.tokens, container.reply, container.owed) for container in containers]

    def consumers(self) -> dict[str, list[Consumer]]:
        """By device. It is derived from the pods' entries, so the two cannot disagree."""
        consumers: dict[str, list[Consumer]] = {}
        for uid, entry in self._pods.items():
            for device_id, load in holder_loads(container.holder for container in entry.containers).items():
                consumer = Consumer(f"{entry.namespace}/{entry.name}/{uid}", load, entry.labels, entry.annotations)
                consumers.setdefault(device_id, []).append(consumer)
        return consumers

    def record(self, pod: Pod, family: str, holders: list[Holder], answers: Sequence[Answer] = ()) -> None:
        """`answers` are those of the last holders."""
        metadata = pod.metadata
        entry = self._pods.setdefault(metadata.uid, _Entry(metadata.namespace, metadata.name, []))
        entry.labels = _only(self._kept_labels, metadata.labels)
        entry.annotations = _only(self._kept_annotations, metadata.annotations)
        unanswered = [Answer()] * (len(holders) - len(answers))
        for holder, answer in zip(holders, [*unanswered, *answers], strict=True):
            container = _Container(
                name=holder.container,
                role=holder.role,
                family=family,
                devices=_shares(holder),
                tokens=sorted(answer.tokens),
                reply=answer.reply,
                owed=tuple(answer.owed),
            )
            entry.containers.append(container)
        self._save()

    def resize(self, uid: str, family: str, holders: Sequence[Holder]) -> None:
        for container, holder in zip(self._containers(uid, family), holders, strict=True):
            container.devices = _shares(holder)
        self._save()

    def settle(self, uid: str, family: str, resource: str) -> None:
        last = self._containers(uid, family)[-1]
        last.owed = tuple(owed for owed in last.owed if owed != resource)
        self._save()

    def keep_only(self, is_live: Callable[[str], bool]) -> None:
        """Of the pods. A claim stays until it is dropped."""
        live = {uid: entry for uid, entry in self._pods.items() if entry.claim or is_live(uid)}
        if len(live) < len(self._pods):
            self._pods = live
            self._save()

    def _containers(self, uid: str, family: str) -> list[_Container]:
        entry = self._pods.get(uid)
        if entry is None:
            return []
        return [container for container in entry.containers if container.family == family]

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
    return [_Share.of(grant) for grant in holder.grants]


def _only(keys: Collection[str], values: Mapping[str, str]) -> dict[str, str]:
    return {key: values[key] for key in keys if key in values}
