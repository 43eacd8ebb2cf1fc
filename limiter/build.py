"""Compiles the limiter for both architectures: as the wheel's build hook, or by `python limiter/build.py`."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCES = Path(__file__).resolve().parent
OUTPUT = SOURCES.parent / "vendors/nvidia/limits"
MACHINES = ("x86_64", "aarch64")
OLDEST_GLIBC = "2.17"

# -Bsymbolic: the addresses that we take of our own functions are ours, whoever else defines those names.
FLAGS = ("-std=gnu11", "-D_GNU_SOURCE", "-shared", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-Wl,-Bsymbolic")


def build() -> list[Path]:
    return [_build_for(machine) for machine in MACHINES]


def _build_for(machine: str) -> Path:
    """`-z defs` fails the link if it needs a symbol that the oldest glibc lacks."""
    library = OUTPUT / f"libvgpu-{machine}.so"
    compiler = [sys.executable, "-m", "ziglang", "cc", "-target", f"{machine}-linux-gnu.{OLDEST_GLIBC}"]
    only_libc = ["-nostdlib", "-lc"]  # Else Zig first compiles a runtime that we do not use, for a minute.
    options = [*FLAGS, *only_libc, "-O2", "-s", "-Werror", "-Wl,-z,defs", "-Wl,-z,now"]
    sources = sorted(SOURCES.glob("*/*.c"))
    with tempfile.TemporaryDirectory(dir=OUTPUT) as folder:  # A running program may have the old library mapped.
        built = Path(folder, library.name)
        subprocess.run([*compiler, *options, "-o", built, *sources], check=True)
        built.replace(library)
    return library


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_data["artifacts"] += [str(library.relative_to(SOURCES.parent)) for library in build()]


if __name__ == "__main__":
    build()
