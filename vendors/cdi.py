"""Container Device Interface specs."""

import json
from collections.abc import Mapping
from pathlib import Path

Edits = Mapping[str, object]

_VERSION = "0.5.0"  # The first with host paths for device nodes.


def write_spec(folder: Path, kind: str, devices: Mapping[str, Edits], common: Edits) -> None:
    """Atomically, since a runtime may read it at any time. Raises OSError."""
    spec = {
        "cdiVersion": _VERSION,
        "kind": kind,
        "devices": [{"name": name, "containerEdits": edits} for name, edits in devices.items()],
        "containerEdits": common,
    }
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{kind.replace('/', '-')}.json"
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps(spec, indent=1))
    draft.replace(path)
