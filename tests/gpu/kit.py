"""`python -m tests.gpu.kit FOLDER` packs what `selftest` and these tests need on a machine with only a driver."""

import platform
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from tests.builders import ROOT
from tests.fake_cuda import HERE, build_driver, compile_c

LARGEST_BYTES = 40 * 2**20

SOURCES = ("protocol", "vendors", "slicewise", "tests/gpu")
SINGLE_FILES = ("tests/__init__.py", "tests/builders.py", "tests/memory_contract.py", "tests/fake_cuda/boxes.py")
PURE_PACKAGES = ("iniconfig", "nvidia-ml-py", "packaging", "pluggy", "pygments", "pytest", "pytest-timeout")
PYTHONS = ("3.11", "3.12", "3.13")
LAUNCHER = '#!/bin/sh\nexec "${PYTHON:-python3}" -I -B "$(dirname "$0")/tests/gpu/run_kit.py" "$@"\n'


def build_client(output):
    """It is linked against the fake, and runs on whichever driver the loader finds."""
    compiler = [sys.executable, "-m", "ziglang", "cc", "-target", f"{platform.machine()}-linux-gnu.2.17", "-w", "-s"]
    compiler += ["-nostdlib", "-lc"]  # Else Zig first compiles a runtime that we do not use, for a minute.
    with tempfile.TemporaryDirectory() as folder:
        fake = build_driver(Path(folder), compiler=compiler)
        libraries = fake / "libcuda.so.1", fake / "libnvidia-ml.so.1"
        return compile_c(output, HERE / "client.c", *libraries, "-ldl", "-pthread", "-Wl,-z,lazy", compiler=compiler)


def install(folder, *packages, python):
    platforms = [f"--platform=manylinux_2_{minor}_{platform.machine()}" for minor in (17, 28)]
    options = ["--quiet", "--no-deps", "--no-compile", "--only-binary=:all:", f"--python-version={python}", *platforms]
    pins = [f"{name}=={version(name)}" for name in packages]
    with tempfile.TemporaryDirectory() as target:
        pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "install", f"--target={target}"]
        subprocess.run([*pip, "--root-user-action=ignore", *options, *pins], check=True)
        shutil.copytree(target, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("bin"))


def build(kit):
    if kit.exists() and any(kit.iterdir()) and not (kit / "tests/gpu").is_dir():
        sys.exit(f"{kit} holds something else; name a new folder")
    shutil.rmtree(kit, ignore_errors=True)
    for folder in SOURCES:
        shutil.copytree(ROOT / folder, kit / folder, ignore=shutil.ignore_patterns("__pycache__", "kit.py"))
    for file in SINGLE_FILES:
        (kit / file).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / file, kit / file)
    build_client(kit / "tests/gpu/client")

    install(kit, *PURE_PACKAGES, python=PYTHONS[0])
    for python in PYTHONS:  # Each build of the extension has a name of its own, so they lie side by side.
        install(kit, "msgspec", python=python)
    (metadata := kit / f"slicewise-{version('slicewise')}.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: slicewise\nVersion: {version('slicewise')}\n")
    (kit / "pytest.ini").write_text("[pytest]\ntimeout = 300\naddopts = -ra --capture=no -p no:cacheprovider\n")

    size = sum(path.stat().st_size for path in kit.rglob("*"))
    if size > LARGEST_BYTES:
        sys.exit(f"{kit} has {size >> 20} MiB, and may have {LARGEST_BYTES >> 20}")
    kit.chmod(0o755)
    (kit / "run").write_text(LAUNCHER)
    (kit / "run").chmod(0o755)
    print(f"{kit} has {size >> 20} MiB. Copy it to a machine with a GPU, and start its `run`.")
    return kit


if __name__ == "__main__":
    build(Path(sys.argv[1]))
