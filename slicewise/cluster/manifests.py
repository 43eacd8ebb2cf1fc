"""The pods that a manifest would make, and what admission would make of them."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import yaml

from placement.search.constraints import PodConstraints
from protocol.errors import InputError
from protocol.objects import Pod
from vendors.common._documents import check_aliases
from vendors.common.userfile import read_text

_MAX_BYTES = 8 * 2**20

_Object = dict[str, Any]


class _Loader(yaml.SafeLoader):
    """Unlike in a config file, keys keep their case and numbers are numbers, as for kubectl."""

    def construct_document(self, node: yaml.Node) -> Any:
        check_aliases(node)
        return super().construct_document(node)


def read_pods(path: Path, namespace: str) -> list[tuple[Pod, PodConstraints]]:
    """`-` is standard input. Raises InputError."""
    text = sys.stdin.read(_MAX_BYTES) if str(path) == "-" else read_text(path, max_bytes=_MAX_BYTES)
    try:
        raw_pods = [raw for document in _documents(text) for raw in _pods(document)]
        pods = [(msgspec.convert(raw, Pod, strict=False), msgspec.convert(raw, PodConstraints)) for raw in raw_pods]
    except (yaml.YAMLError, msgspec.ValidationError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from None
    if not pods:
        raise InputError(f"{path} has no Pod, and nothing with a pod template")
    for pod, _ in pods:
        pod.metadata.namespace = pod.metadata.namespace or namespace
    return pods


def _documents(text: str) -> list[object]:
    try:
        return [msgspec.json.decode(text)]
    except msgspec.DecodeError:
        return list(yaml.load_all(text.expandtabs(2), Loader=_Loader))


def _pods(document: object) -> Iterator[_Object]:
    if not isinstance(document, dict):
        return
    if isinstance(document.get("items"), list):
        for item in document["items"]:
            yield from _pods(item)
    template = _pod_template(document)
    if not template:
        return
    owner = _mapping(document, "metadata")
    names = {key: owner[key] for key in ("name", "namespace") if owner.get(key)}
    annotations = _mapping(_mapping(template, "metadata"), "annotations")
    metadata = {"name": "unnamed", **names, "annotations": {key: str(value) for key, value in annotations.items()}}
    yield {"metadata": metadata, "spec": _without_nulls(template["spec"])}


def _pod_template(workload: _Object) -> _Object:
    """A pod is its own. Empty if there is none."""
    spec = _mapping(workload, "spec")
    if spec.get("containers"):
        return workload
    inner = _mapping(spec, "template") or _mapping(spec, "jobTemplate")
    return _pod_template(inner) if inner else {}


def _mapping(parent: _Object, key: str) -> _Object:
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value
