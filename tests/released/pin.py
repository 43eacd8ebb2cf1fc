"""Pins a release: `python -m tests.released.pin [MODULE ...]`. Commit the JSON files that it changes.

It adds every flag, route, metric, key and chart value that is new, and the public names of the given Python modules.
It never changes or drops what is pinned already.
"""

import argparse
import json
import sys
from pathlib import Path

from tests.released import python_api, surfaces

HERE = Path(__file__).resolve().parent


def extended(pinned, current):
    """`pinned`, with what only `current` has."""
    if not isinstance(pinned, dict) or not isinstance(current, dict) or not pinned:
        return pinned
    kept = {name: extended(fact, current.get(name)) for name, fact in pinned.items()}
    return kept | {name: fact for name, fact in current.items() if name not in pinned}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", metavar="MODULE", help="a module whose public names join the Python API")
    parser.add_argument("--checkout", type=Path, default=HERE.parent.parent, help="the release, if not this tree")
    args = parser.parse_args()
    sys.path.insert(0, str(args.checkout))

    for surface in surfaces.SURFACES:
        pinned = surfaces.load(surface)
        current = surfaces.read(surface, args.checkout, {})
        facts = extended(pinned, current) or current
        lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(fact)}" for name, fact in facts.items())
        (HERE / f"{surface}.json").write_text(f"{{\n{lines}\n}}\n")

    modules = surfaces.load("python")
    for name in args.modules:
        modules[name] = python_api.describe_module(name) | modules.get(name, {})
    (HERE / "python.json").write_text(json.dumps(modules, indent=1) + "\n")


if __name__ == "__main__":
    main()
