"""Real programs from conda-forge, fetched once into the user's cache."""

import asyncio
import fcntl
import hashlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from lab.errors import LabError

KUBERNETES_VERSION = "1.34.3"


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "slicewise"


def kubernetes_tools() -> Path:
    """The folder with etcd, Kubernetes and Helm. $SLICEWISE_KUBERNETES picks another version of Kubernetes."""
    version = os.environ.get("SLICEWISE_KUBERNETES") or KUBERNETES_VERSION
    kubernetes = [f"kubernetes-{part}=={version}" for part in ("server", "client", "node")]
    return conda_prefix(["etcd==3.4.16", "kubernetes-helm==3.19.0", *kubernetes]) / "bin"


def conda_prefix(specs: Sequence[str], *, runs_at: str | None = None) -> Path:
    """`runs_at` is for a prefix that will be copied into an image."""
    prefix = cache_dir() / f"conda-{hashlib.sha256(repr((sorted(specs), runs_at)).encode()).hexdigest()[:12]}"
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    try:
        prefix.mkdir(parents=True, exist_ok=True)
        lock = prefix.with_suffix(".lock").open("w")
    except OSError as error:
        raise LabError(f"cannot write to {cache_dir()}: {error.strerror}; set XDG_CACHE_HOME") from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            print(f"Fetching {', '.join(specs)} from conda-forge into {prefix}", file=sys.stderr)
            asyncio.run(_install(specs, prefix, runs_at))
            complete.touch()
    return prefix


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
