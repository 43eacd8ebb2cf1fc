"""The bodies of kube-scheduler's extender protocol (k8s.io/kube-scheduler/extender/v1)."""

from functools import cached_property
from typing import TypeVar

import msgspec
from msgspec import Raw, Struct, field

from protocol.errors import InputError
from protocol.objects import Node, Object, Pod
from protocol.text import decode_json

MAX_SCORE = 10

_MOST_SEARCHES = 8

Args = TypeVar("Args", bound=Struct)


class NodeList(Struct):
    items: list[Raw] | None = None

    def decoded(self) -> list[tuple[Node, Raw]]:
        return [(decode_node(raw), raw) for raw in self.items or ()]


class FilterArgs(Struct, rename="pascal"):
    pod: Pod
    nodes: NodeList | None = None
    node_names: list[str] | None = None


class NodeNames:
    """Decoding thousands of names takes longer than placing the pod, so the first few are just searched for."""

    def __init__(self, raw: Raw) -> None:
        self._text = bytes(raw)
        self._searches_left = 0 if b"\\" in self._text else _MOST_SEARCHES

    def __contains__(self, name: object) -> bool:
        if self._searches_left:
            self._searches_left -= 1
            return f'"{name}"'.encode() in self._text
        return name in self._set

    @cached_property
    def listed(self) -> list[str]:
        """Raises InputError."""
        return decode_json(self._text, list[str], what="NodeNames")

    @cached_property
    def _set(self) -> frozenset[str]:
        return frozenset(self.listed)


class _UsualFilterArgs(Struct, rename="pascal", forbid_unknown_fields=True):
    pod: Pod
    node_names: Raw
    nodes: None = None


class FilterResult(Struct, rename="pascal"):
    nodes: NodeList | None = None
    node_names: list[str] | None = None
    failed_nodes: dict[str, str] | None = None
    failed_and_unresolvable_nodes: dict[str, str] | None = None
    error: str = ""


class HostPriority(Struct, rename="pascal", gc=False):
    host: str
    score: int


class MetaPod(Struct):
    uid: str = field(name="UID")


class MetaVictims(Struct):
    pods: list[MetaPod] | None = field(default=None, name="Pods")
    budget_violations: int = field(default=0, name="NumPDBViolations")


class Victims(Struct):
    pods: list[Object] | None = field(default=None, name="Pods")
    budget_violations: int = field(default=0, name="NumPDBViolations")


class PreemptArgs(Struct, rename="pascal"):
    pod: Pod
    node_name_to_victims: dict[str, Victims] | None = None
    node_name_to_meta_victims: dict[str, MetaVictims] | None = None

    def proposals(self) -> dict[str, MetaVictims]:
        """By node, whichever of the two forms they came in."""
        proposals = dict(self.node_name_to_meta_victims or {})
        for name, victims in (self.node_name_to_victims or {}).items():
            pods = [MetaPod(victim.metadata.uid) for victim in victims.pods or ()]
            proposals[name] = MetaVictims(pods, victims.budget_violations)
        return proposals


class PreemptResult(Struct, rename="pascal"):
    node_name_to_meta_victims: dict[str, MetaVictims]


class BindArgs(Struct, rename="pascal"):
    pod_name: str
    pod_namespace: str
    node: str
    pod_uid: str = field(default="", name="PodUID")


class ErrorResult(Struct, rename="pascal"):
    error: str = ""


def decode_node(raw: Raw) -> Node:
    return decode_json(raw, Node, what="a node of the request")


def decode_args(body: bytes, record: type[Args]) -> Args:
    """Go matches keys in any case, and clients rely on it."""
    spellings = {name.lower(): name for name in record.__struct_encode_fields__}
    members = decode_json(body, dict[str, Raw], what="the request")
    if any(spellings.get(name.lower(), name) != name for name in members):
        body = msgspec.json.encode({spellings.get(name.lower(), name): value for name, value in members.items()})
    args = decode_json(body, record, what="the request")
    if isinstance(args, BindArgs) and not (args.pod_name and args.pod_namespace and args.node):
        raise InputError("the request needs a PodName, a PodNamespace and a Node")
    return args


def decode_usual_filter(body: bytes) -> tuple[Pod, NodeNames] | None:
    """As kube-scheduler sends it. None for anything else, which `decode_args` then reads or refuses."""
    try:
        args = decode_json(body, _UsualFilterArgs, what="the request")
    except InputError:
        return None
    return (args.pod, NodeNames(args.node_names)) if bytes(memoryview(args.node_names)[:2]) == b'["' else None
