"""Container images made from local files, for a node that can reach no registry."""

import hashlib
import json
import platform
import re
import shutil
import sys
import tarfile
import tempfile
import tomllib
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

from lab._debian import debian_root
from lab.errors import LabError as LabError  # Released under this module too.
from lab.processes import run
from lab.tools import cache_dir, cached_folder, conda_prefix

BUSYBOX = "docker.io/library/busybox:1.36"

_PYTHON_BASE = "localhost/python-base:lab"
_NOT_NEEDED_TO_RUN = ("conda-meta", "include", "share", "*.a")
_GLIBC_PARTS = ("libdl.so.2", "libm.so.6", "libpthread.so.0", "libresolv.so.2", "librt.so.1", "libutil.so.1")


def busybox_image(archive: Path, *, name: str = BUSYBOX, env: Sequence[str] = (), programs: Path | None = None) -> Path:
    """Like the official one, it is linked dynamically and has glibc without libdl. It is the sandbox image too.

    `programs` is a folder to put on the PATH, along with the rest of glibc.
    """
    with tempfile.TemporaryDirectory() as root:
        _add_busybox(Path(root))
        if programs:
            _add_glibc(Path(root))
            shutil.copytree(programs, Path(root) / "usr/local/bin").chmod(0o755)
        return _pack(Path(root), archive, name, env=env, command=["sleep", "2147483647"])


def program_image(program: Path, archive: Path, name: str) -> Path:
    with tempfile.TemporaryDirectory() as root:
        _add_glibc(Path(root))
        (Path(root) / "bin").mkdir()
        shutil.copy(program, Path(root) / "bin")
        return _pack(Path(root), archive, name)


def product_image(source: Path, archive: Path, name: str) -> Path:
    """Build the real Dockerfile with buildah. Only its base image is a local stand-in, and pip works offline."""
    zig_cache = cache_dir().with_name("zig")  # Zig's own, where it keeps the C runtimes that it has compiled.
    zig_cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        # In a mount namespace, so that no mount of buildah's outlives it.
        buildah = [
            "unshare",
            "--mount",
            "buildah",
            f"--root={work}/root",
            f"--runroot={work}/run",
            "--storage-driver=overlay",
        ]
        run([*buildah, "pull", f"docker-archive:{_python_image(work / 'base.tar')}"])
        options = [
            *("--isolation=chroot", "--pull-never", f"--build-arg=BASE_IMAGE={_PYTHON_BASE}"),
            *(f"--volume={_wheelhouse(source)}:/wheels:ro", f"--volume={zig_cache}:/zig-cache"),
        ]
        run([*buildah, "build", *options, f"--tag={name}", source])
        run([*buildah, "push", name, f"docker-archive:{archive}:{name}"])
    return archive


def _python_image(archive: Path) -> Path:
    python = f"python={sys.version_info.major}.{sys.version_info.minor}"
    prefix = conda_prefix([python, "pip", "libstdcxx"], runs_at="/usr/local")
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        _add_busybox(root)
        shutil.copytree(prefix, root / "usr/local", symlinks=True, ignore=shutil.ignore_patterns(*_NOT_NEEDED_TO_RUN))
        _add_glibc(root)
        env = [
            "LD_LIBRARY_PATH=/usr/local/lib",
            "PIP_NO_INDEX=1",
            "PIP_FIND_LINKS=/wheels",
            "ZIG_GLOBAL_CACHE_DIR=/zig-cache",
        ]
        return _pack(root, archive, _PYTHON_BASE, env=env)


def _wheelhouse(source: Path) -> Path:
    """What building and running the product need, without the tools of its tests."""
    project = tomllib.loads((source / "pyproject.toml").read_text())
    requirements = [*project["build-system"]["requires"], *project["project"]["dependencies"]]
    constraints = source / "constraints.txt"

    def download(folder: Path) -> None:
        pip_wheel = [sys.executable, "-m", "pip", "wheel"]
        run([*pip_wheel, f"--wheel-dir={folder}", f"--constraint={constraints}", *requirements])

    return cached_folder("wheels", (requirements, constraints.read_text(), sys.version), download)


def _add_busybox(root: Path) -> None:
    busybox = debian_root(["busybox"]) / "bin/busybox"
    _add_libraries(root, _libraries_of(busybox))
    for folder in ("bin", "etc", "tmp"):
        (root / folder).mkdir(exist_ok=True)
    (root / "tmp").chmod(0o1777)
    shutil.copy(busybox, root / "bin/busybox")
    for applet in set(run([busybox, "--list"]).split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")


def _add_glibc(root: Path) -> None:
    loaded = _libraries_of(Path("/bin/sh"))
    libc = next(path for path in loaded if path.name.startswith("libc.so"))
    _add_libraries(root, [*loaded, *(libc.with_name(part) for part in _GLIBC_PARTS)])


def _libraries_of(program: Path) -> list[Path]:
    return [Path(path) for path in re.findall(r"(/\S+) \(0x", run(["ldd", program]))]


def _add_libraries(root: Path, libraries: Sequence[Path]) -> None:
    for file in libraries:
        target = root / file.relative_to("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)


def _pack(root: Path, archive: Path, name: str, *, env: Sequence[str] = (), command: Sequence[str] = ()) -> Path:
    """One layer, in the format of `docker save`."""
    root.chmod(0o755)
    layer = BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as tar:
        tar.add(root, arcname=".")
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Env": ["PATH=/usr/local/bin:/bin", *env], "Cmd": list(command)},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getbuffer()).hexdigest()}"]},
    }
    members = {
        "manifest.json": json.dumps([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]).encode(),
        "config.json": json.dumps(config).encode(),
        "layer.tar": layer.getvalue(),
    }
    with tarfile.open(archive, "w") as tar:
        for member, data in members.items():
            info = tarfile.TarInfo(member)
            info.size = len(data)
            tar.addfile(info, BytesIO(data))
    return archive
