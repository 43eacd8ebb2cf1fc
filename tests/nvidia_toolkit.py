"""NVIDIA's container toolkit and device plugin, which no registry of ours has. Each is built once, with Go."""

from pathlib import Path

from lab.errors import LabError
from lab.processes import run
from lab.tools import cached_folder
from tests.needs import cannot_run, program

_TOOLKIT = "nvidia-container-toolkit"


def toolkit() -> Path:
    """The folder with nvidia-container-runtime, nvidia-ctk and nvidia-cdi-hook."""
    return _built(_TOOLKIT, "v1.20.2", ("nvidia-container-runtime", "nvidia-ctk", "nvidia-cdi-hook"))


def old_hook() -> Path:
    """One that fails on a hook that it does not know."""
    return _built(_TOOLKIT, "v1.17.8", ("nvidia-cdi-hook",)) / "nvidia-cdi-hook"


def device_plugin() -> Path:
    return _built("k8s-device-plugin", "v0.20.2", ("nvidia-device-plugin",)) / "nvidia-device-plugin"


def _built(module, version, names):
    def build(folder):
        # NVML's symbols are bound at their first use, since the library is loaded late.
        flags = "-ldflags=-s -w -extldflags=-Wl,-z,lazy"
        packages = [f"github.com/NVIDIA/{module}/cmd/{name}@{version}" for name in names]
        run([program("go"), "install", flags, *packages], env={"GOBIN": str(folder), "CGO_ENABLED": "1"})

    try:
        return cached_folder(f"{module}-{version}", names, build)
    except LabError as error:
        return cannot_run(f"this test needs NVIDIA's {module}: {error}")
