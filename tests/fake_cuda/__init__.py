"""Builds our fake CUDA driver and the programs that use it, against NVIDIA's headers from PyPI."""

import re
import subprocess
from importlib.metadata import distribution
from pathlib import Path

from tests.builders import ROOT

HERE = Path(__file__).parent
NVIDIA = Path(distribution("nvidia-cuda-runtime").locate_file("nvidia"))
HEADERS = NVIDIA / "cu13/include"
SHARED = ("-shared", "-fPIC", "-Wl,-Bsymbolic")


def compile_c(output, *arguments, compiler=("cc",)):
    flags = [
        "-std=gnu11",
        "-D_GNU_SOURCE",
        "-O1",
        "-Wall",
        "-Werror",
        "-Wno-deprecated-declarations",
        "-isystem",
        HEADERS,
    ]
    done = subprocess.run([*compiler, *flags, "-o", output, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return output


def variants():
    """(symbol, name, first version, is per-thread) of every function in NVIDIA's cudaTypedefs.h."""
    found = set(re.findall(r"\*PFN_(cu\w+?)_v(\d{4,5})(_ptsz|_ptds)?\)", (HEADERS / "cudaTypedefs.h").read_text()))
    for name, since, twin in sorted(found):
        rank = 1 + sum(other[::2] == (name, twin) and int(other[1]) < int(since) for other in found)
        yield f"{name}{f'_v{rank}' * (rank > 1)}{twin}", name, int(since), bool(twin)


def build_driver(folder, *flags, **options):
    """Puts libcuda.so.1, libnvidia-ml.so.1 and `client` in the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    defined = set(re.findall(r"^(?:CUresult |ALIAS\()(cu\w+)", (HERE / "fake_cuda.c").read_text(), re.MULTILINE))
    lines = (f"VARIANT({symbol}, {name}, {since}, {twin:d})\n" for symbol, name, since, twin in variants())
    (folder / "variants.h").write_text("".join(line for line in lines if line[8:].split(",")[0] in defined))
    libraries = {"libcuda.so.1": HERE / "fake_cuda.c", "libnvidia-ml.so.1": ROOT / "tests/fake_nvml/fake_nvml.c"}
    for name, source in libraries.items():
        compile_c(folder / name, *SHARED, f"-Wl,-soname,{name}", f"-I{folder}", source, *flags, "-pthread", **options)
    linked = ["-Wl,--no-as-needed", *(folder / name for name in libraries), "-Wl,-rpath,$ORIGIN", "-ldl", "-pthread"]
    compile_c(folder / "client", HERE / "client.c", *flags, *linked, **options)
    return folder


def build_limiter(output, *flags):
    """With the machine's own compiler, which has the sanitizers."""
    return compile_c(output, *SHARED, "-fvisibility=hidden", *sorted(ROOT.glob("limiter/*/*.c")), *flags, "-ldl")
