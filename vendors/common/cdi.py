"""Container Device Interface specs."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from vendors.common.atomic import replace_file
from vendors.common.driver import Mount

Edits = Mapping[str, object]

_VERSION = "0.5.0"  # The first with host paths for device nodes.
_GUARD_FOLDER = "/.slicewise-cdi"

GUARD = (Mount(_GUARD_FOLDER, "/dev/null"), Mount(f"{_GUARD_FOLDER}/the-container-runtime-ignores-CDI", "/dev/null"))
"""A runtime that ignores CDI would start a container with no device, and say nothing. These mounts stop it, with the
cause in the error: the second needs a folder where the first puts a file, unless a spec has replaced the first."""

GUARD_LIFTED: Edits = {
    "hostPath": "tmpfs",
    "containerPath": _GUARD_FOLDER,
    "type": "tmpfs",
    "options": ["nosuid", "nodev", "noexec", "mode=755", "size=4k"],
}


def spec_name(kind: str) -> str:
    return f"{kind.replace('/', '-')}.json"


def write_spec(folder: Path, kind: str, devices: Mapping[str, Edits], common: Edits, *, name: str = "") -> None:
    """Atomically, since a runtime may read it at any time. With no devices, it is removed. Raises OSError."""
    path = folder / (name or spec_name(kind))
    if not devices:
        path.unlink(missing_ok=True)
        return
    spec = {
        "cdiVersion": _VERSION,
        "kind": kind,
        "devices": [{"name": device, "containerEdits": edits} for device, edits in devices.items()],
        "containerEdits": common,
    }
    content = json.dumps(spec, indent=1).encode()
    with suppress(OSError):
        if path.read_bytes() == content:
            return  # Each write makes the runtime read all its specs again.
    folder.mkdir(parents=True, exist_ok=True)
    replace_file(path, content)
