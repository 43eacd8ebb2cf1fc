"""A folder on the host for each container: its own copy of the library, and the files beside that.

No file is shared between containers or replaced under one, so an upgrade changes nothing for those that run.
"""

import os
import platform
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from protocol.errors import InputError, quoted
from vendors.common.driver import OCCUPANCY_LAG_S, DriverError, Mount, Tenant
from vendors.nvidia.limits.files import Limits, empty_usage, encode_limits, is_in_use

_LIBRARY = "libvgpu.so"
_NAME = re.compile(r"(?P<uid>[0-9A-Za-z-]{1,128})_[0-9a-z-]{1,63}")


def built_library() -> Path:
    return Path(__file__).with_name(f"libvgpu-{platform.machine()}.so")


class Folders:
    def __init__(self, root: Path, *, seen_at: str) -> None:
        """`root` has the same path on the host. Containers see their folder at `seen_at`. Raises InputError."""
        self._root = root.absolute()
        self._seen_at = seen_at
        self._unwanted_since: dict[str, float] = {}
        if not built_library().exists():
            raise InputError(f"{built_library()} is missing; install Slicewise again, on x86-64 or arm64")
        try:
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            forbids_code = os.statvfs(self._root).f_flag & os.ST_NOEXEC
        except OSError as error:
            raise InputError(
                f"cannot make {root}: {error.strerror}; give a writable --state-dir or --limiter-dir"
            ) from None
        if forbids_code:
            raise InputError(f"{root} is mounted noexec, so the limiter would not load; give another --limiter-dir")

    def of(self, tenant: Tenant) -> Path:
        """Raises DriverError."""
        name = tenant.key
        if not _NAME.fullmatch(name):
            raise DriverError(f"{quoted(name)} is not a pod's UID and a container's name")
        return self._root / name

    def create(self, tenant: Tenant, limits: Limits, *, keep: bool = False) -> list[Mount]:
        """With `keep`, one that is complete stays as it is, since containers may be using it. Raises DriverError."""
        folder = self.of(tenant)
        if not (keep and (folder / "limits").exists()):
            self._fill(folder, limits)
        # Only the one file is writable, so the container can make no link, pipe or second file for us to find.
        return [
            Mount(self._seen_at, str(folder)),
            Mount(f"{self._seen_at}/usage", str(folder / "usage"), read_only=False),
            Mount("/etc/ld.so.preload", str(folder / "ld.so.preload")),
        ]

    def _fill(self, folder: Path, limits: Limits) -> None:
        try:
            files = (
                (_LIBRARY, 0o755, built_library().read_bytes()),
                ("ld.so.preload", 0o644, f"{self._seen_at}/{_LIBRARY}\n".encode()),
                ("usage", 0o666, empty_usage(len(limits.cards))),
                ("limits", 0o644, encode_limits(limits)),
            )
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            folder.chmod(0o755)
            for name, mode, content in files:
                draft = folder / "draft"
                draft.write_bytes(content)
                draft.chmod(mode)
                draft.rename(folder / name)
        except OSError as error:
            raise DriverError(f"cannot write {folder}: {error.strerror}; check the disk of --limiter-dir") from None

    def sweep(self, live_pods: Collection[str], now_s: float) -> None:
        """A pod that was deleted by force keeps its limits while it still uses the GPU."""
        matches = (_NAME.fullmatch(entry.name) for entry in self._root.glob("*_*"))
        unwanted = [match.string for match in matches if match and match["uid"] not in live_pods]
        self._unwanted_since = {name: self._unwanted_since.get(name, now_s) for name in unwanted}
        for name, since_s in self._unwanted_since.items():
            if now_s - since_s >= OCCUPANCY_LAG_S and not is_in_use(self._root / name / "usage"):
                shutil.rmtree(self._root / name, ignore_errors=True)
