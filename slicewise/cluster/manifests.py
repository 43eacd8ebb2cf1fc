"""The pods that a manifest would make."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml

from placement.search.constraints import PodConstraints
from protocol.dra.objects import ClaimTemplate, ResourceClaim
from protocol.errors import InputError, quoted
from protocol.objects import Pod
from vendors.common._documents import check_aliases
from vendors.common.userfile import read_text

_MAX_BYTES = 8 * 2**20
_MOST_TEMPLATES = 1000
_MAKE_JOBS = ("CronJob", "JobSet", "TrainingRuntime", "ClusterTrainingRuntime")
_CLAIM_KINDS = ("ResourceClaim", "ResourceClaimTemplate")
_SAYS_NO_ROLE = ("spec", "template", "jobTemplate", "podTemplate")

_Object = dict[str, Any]


class Template(NamedTuple):
    """Of a workload with several roles, each has one. The pod is then named WORKLOAD-ROLE."""

    pod: Pod
    constraints: PodConstraints
    copies: int
    """How many run at once."""
    claims: Sequence[ResourceClaim | ClaimTemplate] = ()
    """All those of its manifest."""


class _Found(NamedTuple):
    role: str
    copies: int
    template: _Object


class _Loader(yaml.SafeLoader):
    """Unlike in a config file, keys keep their case and numbers are numbers. A date stays text, as for kubectl."""

    def construct_document(self, node: yaml.Node) -> Any:
        check_aliases(node)
        return super().construct_document(node)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_pods(path: Path, namespace: str) -> list[tuple[Pod, PodConstraints]]:
    """One of each template."""
    return [(template.pod, template.constraints) for template in read_templates(path, namespace)]


def read_templates(path: Path, namespace: str) -> list[Template]:
    """`-` is standard input. Raises InputError."""
    text = sys.stdin.read(_MAX_BYTES) if str(path) == "-" else read_text(path, max_bytes=_MAX_BYTES)
    try:
        objects = [each for document in _documents(text) for each in _objects(document)]
        claims = [_claim(each) for each in objects if each.get("kind") in _CLAIM_KINDS]
        templates = [template._replace(claims=claims) for each in objects for template in _templates(each)]
    except (yaml.YAMLError, msgspec.ValidationError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from None
    if not templates:
        raise InputError(f"{path} has no Pod, and nothing with a pod template")
    if len(templates) > _MOST_TEMPLATES:
        raise InputError(f"{path} has {len(templates)} pod templates, and the limit is {_MOST_TEMPLATES}; split it")
    for template in templates:
        template.pod.metadata.namespace = template.pod.metadata.namespace or namespace
    return templates


def _documents(text: str) -> list[object]:
    try:
        return [msgspec.json.decode(text)]
    except msgspec.DecodeError:
        return list(yaml.load_all(text.expandtabs(2), Loader=_Loader))


def _objects(document: object) -> Iterator[_Object]:
    if isinstance(document, dict) and isinstance(document.get("items"), list):
        for item in document["items"]:
            yield from _objects(item)
    elif isinstance(document, dict):
        yield document


def _claim(document: _Object) -> ResourceClaim | ClaimTemplate:
    """Raises ValueError."""
    if document.get("apiVersion") == "resource.k8s.io/v1beta1":
        raise ValueError(
            f"a {document['kind']} is of resource.k8s.io/v1beta1; write it for v1, as `kubectl convert` does"
        )
    raw = _without_nulls({key: document.get(key) for key in ("metadata", "spec")})
    if document["kind"] == "ResourceClaim":
        return msgspec.convert(raw, ResourceClaim, strict=False)
    return msgspec.convert(raw, ClaimTemplate, strict=False)


def _templates(document: _Object) -> Iterator[Template]:
    owner = _mapping(document, "metadata")
    name = owner.get("name") or owner.get("generateName") or "unnamed"
    found = list(_find({key: document.get(key) for key in ("metadata", "spec")}, role="", copies=1))
    for role, copies, template in found:
        annotations, labels = (_mapping(_mapping(template, "metadata"), key) for key in ("annotations", "labels"))
        metadata = {
            "name": f"{name}-{role.lower()}" if len(found) > 1 and role else name,
            "namespace": owner.get("namespace") or "",
            "annotations": {key: str(value) for key, value in annotations.items()},
            "labels": {key: str(value) for key, value in labels.items()},
            "ownerReferences": _owners(str(document.get("kind")), str(name)),
        }
        raw = {"metadata": metadata, "spec": _without_nulls(template["spec"])}
        yield Template(msgspec.convert(raw, Pod, strict=False), msgspec.convert(raw, PodConstraints), copies)


def _owners(kind: str, name: str) -> list[_Object]:
    """As far as they matter to a gang."""
    owner_kind = "Job" if kind in _MAKE_JOBS else kind
    return [] if kind == "Pod" else [{"kind": owner_kind, "name": name, "controller": True}]


def _find(value: object, *, role: str, copies: int) -> Iterator[_Found]:
    """Each operator has its own layout, but all keep a template as a pod has its spec, with the counts above it."""
    if isinstance(value, list):
        for item in value:
            name = item.get("groupName") or item.get("name") if isinstance(item, dict) else None
            yield from _find(item, role=str(name or role), copies=copies)
    if not isinstance(value, dict):
        return
    if _mapping(value, "spec").get("containers"):
        yield _Found(role, copies, value)
        return
    copies *= _copies(value)
    for key, inner in value.items():
        inner_role = role if key in _SAYS_NO_ROLE else str(key).removesuffix("GroupSpec").removesuffix("Template")
        yield from _find(inner, role=inner_role, copies=copies * _workers(value, key))


def _copies(level: _Object) -> int:
    """Raises ValueError."""
    parallelism = _count(level, "parallelism")
    of_a_job = min(parallelism, _count(level, "completions", default=parallelism))
    return _count(level, "replicas") * _count(level, "numOfHosts") * of_a_job


def _workers(level: _Object, key: str) -> int:
    """The size of a LeaderWorkerSet's group counts the leader, which may have a template of its own."""
    if key != "workerTemplate":
        return 1
    return max(_count(level, "size") - bool(level.get("leaderTemplate")), 0)


def _count(level: _Object, key: str, *, default: int = 1) -> int:
    """Raises ValueError. Elsewhere in a manifest such a key may mean anything, so only text and numbers are judged."""
    value = level.get(key)
    if value is None or isinstance(value, dict | list):
        return default
    if not str(value).strip().isdecimal():
        raise ValueError(f"{key} is {quoted(value)}; write a whole number of 0 or more")
    return int(value)


def _mapping(parent: _Object, key: str) -> _Object:
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value
