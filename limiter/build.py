"""Compiles the limiter for both architectures: as the wheel's build hook, or by `python limiter/build.py`."""

import subprocess
import sys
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
    """`-z defs` fails the link if it needs a symbol that the oldest glibc lacks."""
    libraries = [OUTPUT / f"libvgpu-{machine}.so" for machine in MACHINES]
    for machine, library in zip(MACHINES, libraries, strict=True):
        compiler = [sys.executable, "-m", "ziglang", "cc", "-target", f"{machine}-linux-gnu.{OLDEST_GLIBC}"]
        options = [*FLAGS, "-O2", "-s", "-Werror", "-Wl,-z,defs", "-Wl,-z,now", "-o", str(library)]
        subprocess.run([*compiler, *options, *sorted(map(str, SOURCES.glob("*.c")))], check=True)
    return libraries


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_data["artifacts"] += [str(library.relative_to(SOURCES.parent)) for library in build()]


if __name__ == "__main__":
    build()
