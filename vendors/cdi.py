"""Container Device Interface specs."""

import json
from collections.abc import Mapping
from pathlib import Path

from vendors.atomic import replace_file

Edits = Mapping[str, object]

_VERSION = "0.5.0"  # The first with host paths for device nodes.


def spec_name(kind: str) -> str:
    return f"{kind.replace('/', '-')}.json"


def write_spec(folder: Path, kind: str, devices: Mapping[str, Edits], common: Edits) -> None:
    """Atomically, since a runtime may read it at any time. With no devices, it is removed. Raises OSError."""
    path = folder / spec_name(kind)
    if not devices:
        path.unlink(missing_ok=True)
        return
    spec = {
        "cdiVersion": _VERSION,
        "kind": kind,
        "devices": [{"name": name, "containerEdits": edits} for name, edits in devices.items()],
        "containerEdits": common,
    }
    folder.mkdir(parents=True, exist_ok=True)
    replace_file(path, json.dumps(spec, indent=1).encode())
