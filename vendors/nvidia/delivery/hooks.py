"""The program of NVIDIA's container toolkit that prepares a container's files, and the hooks that we ask of it."""

import mmap
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from vendors.common.cdi import Edits
from vendors.nvidia.delivery.driver_files import DriverFiles
from vendors.nvidia.delivery.host_folder import HostFolder

_PROGRAMS = ("nvidia-cdi-hook", "nvidia-ctk")  # Toolkits before 1.16 have only the second.
_FOLDERS = ("/usr/local/nvidia/toolkit", "/usr/bin", "/usr/local/bin", "/home/kubernetes/bin/nvidia/toolkit")

_LINKS = "create-symlinks"
_COMPAT = "enable-cuda-compat"
_LDCACHE = "update-ldcache"
_WITHOUT_ARGUMENTS = ("disable-device-node-modification", "update-application-profile")


@dataclass(frozen=True)
class HookProgram:
    path: str
    """On the host."""
    known: frozenset[str] = frozenset({_LINKS, _COMPAT, _LDCACHE})
    """Before 1.18, a hook that it does not know fails the container. The default is for one that we cannot read."""

    @property
    def serves_newer_cuda(self) -> bool:
        """Whether an image can bring a CUDA that is newer than the driver, as it can without CDI."""
        return _COMPAT in self.known

    def for_driver(self, driver: DriverFiles, version: str) -> list[Edits]:
        """The loader's cache is made after the hooks that add to it."""
        wanted = {
            _COMPAT: [f"--host-driver-version={version}"],
            _LDCACHE: [f"--folder={folder}" for folder in driver.library_folders],
            **{name: [] for name in _WITHOUT_ARGUMENTS},
        }
        others = [self._hook(name, arguments) for name, arguments in wanted.items() if name in self.known]
        return [*self.for_links(driver.links), *others]

    def for_links(self, links: Mapping[str, str]) -> list[Edits]:
        """`links` leads from each link to its target."""
        arguments = []
        for link, target in links.items():
            arguments += ["--link", f"{posixpath.relpath(target, posixpath.dirname(link))}::{link}"]
        return [self._hook(_LINKS, arguments)] if links and _LINKS in self.known else []

    def _hook(self, name: str, arguments: list[str]) -> Edits:
        is_ctk = PurePosixPath(self.path).name.startswith("nvidia-ctk")
        program = ["nvidia-ctk", "hook"] if is_ctk else ["nvidia-cdi-hook"]
        return {"hookName": "createContainer", "path": self.path, "args": [*program, name, *arguments]}


def find_hook_program(host: HostFolder, preferred: str) -> HookProgram | None:
    """The preferred one; else one beside it; else one where a toolkit is usually installed."""
    folders = posixpath.dirname(preferred), *_FOLDERS
    for path in (preferred, *(f"{folder}/{name}" for folder in folders for name in _PROGRAMS)):
        if host.has(path):
            # The GPU Operator installs a script that starts NAME.real.
            known = _hooks_named_in(host.seen(f"{path}.real" if host.has(f"{path}.real") else path))
            return HookProgram(path, known) if _LDCACHE in known else HookProgram(path)
    return None


def _hooks_named_in(program: Path) -> frozenset[str]:
    """It is built for the host's libraries, so we cannot run it to ask. But it holds the name of each of its hooks."""
    try:
        with program.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            names = _LINKS, _COMPAT, _LDCACHE, *_WITHOUT_ARGUMENTS
            return frozenset(name for name in names if content.find(name.encode()) >= 0)
    except (OSError, ValueError):  # The second is for an empty file.
        return frozenset()
