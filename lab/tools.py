"""Real programs from conda-forge, fetched once into the user's cache."""

import asyncio
import fcntl
import hashlib
import os
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from lab.errors import LabError

KUBERNETES_VERSION = "1.34.3"
KUBERNETES_PROGRAMS = ("kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubelet", "kubectl")

_ETCD = "etcd==3.4.16"
_HELM_VERSIONS = {"3": "3.19.0", "4": "4.2.0"}


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "slicewise"


def kubernetes_tools() -> Path:
    """One folder with etcd, Kubernetes and Helm.

    $SLICEWISE_KUBERNETES is a version that conda-forge has, or a folder of programs. $SLICEWISE_HELM picks Helm.
    """
    programs = _kubernetes_programs(os.environ.get("SLICEWISE_KUBERNETES", "").strip() or KUBERNETES_VERSION)
    programs["helm"] = helm_program()

    def link(folder: Path) -> None:
        for name, program in programs.items():
            (folder / name).symlink_to(program)

    return cached_folder("tools", sorted(programs.items()), link)


def helm_program(version: str = "") -> Path:
    """`version` is 3, 4 or a whole version. The default is $SLICEWISE_HELM, or else 4."""
    version = (version or os.environ.get("SLICEWISE_HELM", "").strip() or "4").removeprefix("v")
    version = _HELM_VERSIONS.get(version, version)
    if not is_release(version):
        raise LabError(f"SLICEWISE_HELM is {version!r}; set it to 3, 4 or a version such as {_HELM_VERSIONS['4']}")
    return conda_prefix([f"kubernetes-helm=={version}"]) / "bin/helm"


def is_release(version: str) -> bool:
    return re.fullmatch(r"\d+\.\d+\.\d+", version) is not None


def conda_prefix(specs: Sequence[str], *, runs_at: str | None = None) -> Path:
    """`runs_at` is for a prefix that will be copied into an image."""

    def install(prefix: Path) -> None:
        print(f"Fetching {', '.join(specs)} from conda-forge into {prefix}", file=sys.stderr)
        asyncio.run(_install(specs, prefix, runs_at))

    return cached_folder("conda", (sorted(specs), runs_at), install)


def cached_folder(kind: str, key: object, fill: Callable[[Path], None]) -> Path:
    """The folder for this key. `fill` gets it empty, and runs once however many processes ask."""
    folder = cache_dir() / f"{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}"
    complete = folder / ".complete"
    if complete.exists():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = folder.with_name(f"{folder.name}.lock").open("w")
    except OSError as error:
        raise LabError(f"cannot write to {cache_dir()}: {error.strerror}; set XDG_CACHE_HOME") from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)  # What an interrupted try left.
            folder.mkdir()
            fill(folder)
            complete.touch()
    return folder


def _kubernetes_programs(choice: str) -> dict[str, Path]:
    version = choice.removeprefix("v")
    folder = _conda_kubernetes(version) if is_release(version) else Path(choice).expanduser().resolve()
    if not folder.is_dir():
        raise LabError(
            f"SLICEWISE_KUBERNETES is {choice!r}, which is neither a folder nor a version such as {KUBERNETES_VERSION}"
        )
    if missing := [name for name in KUBERNETES_PROGRAMS if not shutil.which(folder / name)]:
        raise LabError(
            f"SLICEWISE_KUBERNETES names {folder}, which has no executable {', '.join(missing)}; "
            "name the folder that holds the programs themselves, or build one with `make kubernetes`"
        )
    programs = {name: folder / name for name in KUBERNETES_PROGRAMS}
    programs["etcd"] = folder / "etcd" if shutil.which(folder / "etcd") else conda_prefix([_ETCD]) / "bin/etcd"
    return programs


def _conda_kubernetes(version: str) -> Path:
    try:
        return conda_prefix([f"kubernetes-{part}=={version}" for part in ("server", "client", "node")]) / "bin"
    except LabError as error:
        if version == KUBERNETES_VERSION:
            raise
        raise LabError(
            f"{error}\nIf conda-forge lacks this release, run `make kubernetes VERSION={version}` "
            "and set SLICEWISE_KUBERNETES to the folder that it prints"
        ) from None


async def _install(specs: Sequence[str], prefix: Path, runs_at: str | None) -> None:
    try:
        import rattler
    except ImportError:
        raise LabError(
            "the local cluster needs py-rattler: run `pip install py-rattler`, or install us with the `lab` extra"
        ) from None
    try:
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=True, alternative_target_prefix=runs_at)
    except Exception as error:  # rattler's errors share no base class.
        raise LabError(f"cannot fetch from conda-forge; check the network and try again: {error}") from None
