"""Builds a Kubernetes release and its etcd from their Go modules: `python -m lab._build_kubernetes 1.37.3`.

It prints the folder of programs, for $SLICEWISE_KUBERNETES. This is for releases that conda-forge lacks.
"""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

from lab.errors import LabError
from lab.processes import run
from lab.tools import KUBERNETES_PROGRAMS, cached_folder, is_release

_MODULE = "k8s.io/kubernetes"
_ETCD = "go.etcd.io/etcd/server/v3"


def built_kubernetes(version: str) -> Path:
    version = version.removeprefix("v")
    if not is_release(version):
        raise LabError(f"{version!r} is not a Kubernetes release; give one such as 1.37.3")
    return cached_folder(f"kubernetes-{version}", version, lambda folder: _build(version, folder))


def _build(version: str, folder: Path) -> None:
    if not shutil.which("go"):
        raise LabError("building Kubernetes needs Go on PATH; see https://go.dev/doc/install")
    print(f"Building Kubernetes {version} into {folder}. It takes about 15 minutes on two cores.", file=sys.stderr)
    commands = [f"{_MODULE}/cmd/{name}" for name in KUBERNETES_PROGRAMS]
    with tempfile.TemporaryDirectory() as work:
        go = ["go", "-C", work]
        upstream = json.loads(run([*go, "mod", "download", "-json", f"{_MODULE}@v{version}"]))
        (Path(work) / "go.mod").write_text(_go_mod(version, Path(upstream["GoMod"]).read_text()))
        run([*go, "list", "-mod=mod", "-deps", *commands, _ETCD])  # Downloads them, and writes go.sum.
        run([*go, "build", "-ldflags", _linker_flags(version), "-o", f"{folder}/", *commands])
        run([*go, "build", "-o", folder / "etcd", _ETCD])


def _go_mod(version: str, upstream: str) -> str:
    """A module's `replace` lines do not apply from outside it, so each staging module is pointed at its release."""
    staging_version = f"v0.{version.partition('.')[2]}"
    staging_modules = re.findall(r"^\t(\S+) => \./staging/", upstream, re.MULTILINE)
    lines = [
        "module k8sbuild",
        *re.findall(r"^(?:go|godebug) .*", upstream, re.MULTILINE),
        f"require {_MODULE} v{version}",
        *(f"replace {module} => {module} {staging_version}" for module in staging_modules),
    ]
    return "\n".join(lines) + "\n"


def _linker_flags(version: str) -> str:
    """Without these the programs do not know their release, which the chart reads."""
    major, minor, _ = version.split(".")
    flags = ["-s", "-w"]
    for package in ("k8s.io/component-base/version", "k8s.io/client-go/pkg/version"):
        for name, value in (("gitVersion", f"v{version}"), ("gitMajor", major), ("gitMinor", minor)):
            flags += ["-X", f"{package}.{name}={value}"]
    return " ".join(flags)


if __name__ == "__main__":
    try:
        print(built_kubernetes(" ".join(sys.argv[1:])))
    except LabError as error:
        sys.exit(f"error: {error}")
