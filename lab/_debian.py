"""Debian's packages, unpacked into the user's cache and never installed."""

import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from lab.errors import LabError
from lab.processes import run
from lab.tools import cached_folder

_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_MACHINE_S_HOOKS = ("APT::Update", "Acquire::IndexTargets::deb::DEP-11")  # They would refresh the machine's own caches.


def why_no_debian_packages() -> str:
    try:
        _mirror()
    except LabError as error:
        return str(error)
    return ""


def debian_root(packages: Sequence[str], *, suite: str = "bookworm", component: str = "main") -> Path:
    """A folder with the files of these packages, and not of their dependencies. It needs no root. Raises LabError."""

    def unpack(root: Path) -> None:
        apt = _apt(_index(suite, component))
        print(f"Fetching {', '.join(packages)} from Debian {suite} into {root}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as downloads:
            run([*apt, "download", *packages], cwd=Path(downloads))
            for package in sorted(Path(downloads).iterdir()):
                run(["dpkg-deb", "--extract", package, root])

    return cached_folder("debian", (sorted(packages), suite, component), unpack)


def _mirror() -> str:
    """Raises LabError."""
    if not shutil.which("apt-get") or not _KEYRING.exists():
        raise LabError("fetching Debian's packages needs apt and debian-archive-keyring")
    if chosen := os.environ.get("SLICEWISE_DEBIAN_MIRROR"):
        return chosen
    sources = run(["apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)"]).split()
    for url in sources:
        if url.endswith("/debian/"):
            return url
    raise LabError("apt's sources name no mirror of Debian; put one's URL in SLICEWISE_DEBIAN_MIRROR")


def _index(suite: str, component: str) -> Path:
    """apt's state for one part of the archive. It is made anew each day, since the archive drops replaced packages."""

    def update(state: Path) -> None:
        (state / "lists/partial").mkdir(parents=True)
        (state / "status").touch()
        (state / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {_mirror()} {suite} {component}\n")
        (state / "apt.conf").write_text("".join(f"#clear {hook};\n" for hook in _MACHINE_S_HOOKS))
        run([*_apt(state), f"--config-file={state}/apt.conf", "update", "--error-on=any"])

    return cached_folder("apt", (suite, component, datetime.now(UTC).date()), update)


def _apt(state: Path) -> list[str]:
    """apt with the machine's proxies, but with none of its sources or state."""
    options = {
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": state / "lists",
        "Dir::State::Status": state / "status",
        "Dir::Cache": state,
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
    }
    return ["apt-get", "--quiet", *(f"--option={name}={value}" for name, value in options.items())]
