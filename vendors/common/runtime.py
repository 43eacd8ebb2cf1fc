"""The node's container runtime, and whether it honours CDI."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import PurePath
from typing import NamedTuple

_FIRST_WITH_ANNOTATIONS = (1, 7, 0)
_FIRST_WITH_CRI_FIELD = (1, 7, 2)
_FIRST_WITH_CDI_ON = (2, 0, 0)


@dataclass(frozen=True)
class Runtime:
    name: str = ""
    """Empty while the node does not say."""
    version: tuple[int, ...] = ()
    has_cdi_on: bool | None = None
    """As it says itself. None if it could not be asked."""
    cdi_folders: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.name} {'.'.join(map(str, self.version))}".strip() or "the container runtime"


def parse_runtime(name: str, version: str) -> Runtime:
    """Versions come as 1.7.24, v2.0.4-k3s2 or 1.6.20~ds1."""
    numbers = re.match(r"v?([0-9]+)\.([0-9]+)(?:\.([0-9]+))?", version)
    return Runtime(name, tuple(int(number or 0) for number in numbers.groups()) if numbers else ())


class Support(Enum):
    YES = auto()
    NO = auto()
    UNKNOWN = auto()


class Verdict(NamedTuple):
    support: Support
    cause: str
    cure: str = ""


def cdi_verdict(runtime: Runtime, spec_folder: PurePath, *, by_annotation: bool) -> Verdict:
    """`by_annotation`: whether devices are named in annotations, and not only in the CRI's own field."""
    if runtime.name == "cri-o":
        return Verdict(Support.YES, f"{runtime} always honours CDI")
    if runtime.name != "containerd" or not runtime.version:
        return Verdict(Support.UNKNOWN, f"{runtime} is not known to honour CDI", "if it does, give --assume-cdi")
    if runtime.version < (_FIRST_WITH_ANNOTATIONS if by_annotation else _FIRST_WITH_CRI_FIELD):
        cure = "upgrade to containerd 2, or to 1.7.2 or later with `enable_cdi = true`"
        return Verdict(Support.NO, f"{runtime} ignores CDI", cure)
    if runtime.has_cdi_on is None:
        if runtime.version >= _FIRST_WITH_CDI_ON:
            return Verdict(Support.YES, f"{runtime} has CDI on by default")
        cause = f"{runtime} ignores CDI unless it has `enable_cdi = true`, and it could not be asked"
        return Verdict(Support.UNKNOWN, cause, "set devicePlugin.runtimeSocket (--runtime-socket) to its socket")
    if not runtime.has_cdi_on:
        cure = "set `enable_cdi = true` in the CRI section of its config.toml and restart it"
        return Verdict(Support.NO, f"{runtime} ignores CDI, which is switched off", cure)
    if _in_run(spec_folder) not in map(_in_run, runtime.cdi_folders):
        cure = "add that folder to `cdi_spec_dirs` in its config.toml and restart it"
        return Verdict(Support.NO, f"{runtime} reads no CDI specs from {spec_folder}", cure)
    return Verdict(Support.YES, f"{runtime} says that it has CDI on")


def _in_run(folder: PurePath | str) -> str:
    """/var/run is a link to /run."""
    return re.sub("^/var/run/", "/run/", str(PurePath(folder)))
