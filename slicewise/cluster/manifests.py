"""The pods that a manifest would make, and what admission would make of them."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import yaml

from placement.search.constraints import Particulars
from protocol.errors import InputError
from protocol.objects import Pod
from vendors.common.userfile import read_text

_MAX_BYTES = 8 * 2**20


def read_pods(path: Path, namespace: str) -> list[tuple[Pod, Particulars]]:
    """`-` is standard input. Raises InputError."""
    text = sys.stdin.read(_MAX_BYTES) if str(path) == "-" else read_text(path, max_bytes=_MAX_BYTES)
    try:
        try:
            documents = [msgspec.json.decode(text)]
        except msgspec.DecodeError:
            documents = list(yaml.safe_load_all(text.expandtabs(2)))
        found = [each for document in documents for each in _pods(document)]
        pods = [(msgspec.convert(each, Pod, strict=False), msgspec.convert(each, Particulars)) for each in found]
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from None
    if not pods:
        raise InputError(f"{path} has no Pod, and nothing with a pod template")
    for pod, _ in pods:
        pod.metadata.namespace = pod.metadata.namespace or namespace
    return pods


def _pods(document: Any) -> Iterator[dict[str, Any]]:
    if not isinstance(document, dict):
        return
    for item in items if isinstance(items := document.get("items"), list) else ():
        yield from _pods(item)
    owner, inner = _mapping(document, "metadata"), document
    while not _mapping(inner, "spec").get("containers"):
        spec = _mapping(inner, "spec")
        if not (inner := _mapping(spec, "template") or _mapping(spec, "jobTemplate")):
            return
    names = {key: owner[key] for key in ("name", "namespace") if owner.get(key)}
    annotations = {key: str(value) for key, value in _mapping(_mapping(inner, "metadata"), "annotations").items()}
    yield {"metadata": {"name": "unnamed", **names, "annotations": annotations}, "spec": _without_nulls(inner["spec"])}


def _mapping(parent: dict[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := parent.get(key), dict) else {}


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
