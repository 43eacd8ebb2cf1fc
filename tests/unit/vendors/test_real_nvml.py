"""Our use of NVML, against NVIDIA's own library of R535. It loads without a GPU, but lists none."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pynvml

from tests import nvidia_packages
from tests.builders import ROOT


def names_that_we_use():
    names = set()
    for path in (ROOT / "vendors").rglob("*.py"):
        for part in ast.walk(ast.parse(path.read_text())):
            if isinstance(part, ast.Attribute) and isinstance(part.value, ast.Name) and part.value.id == "pynvml":
                names.add(part.attr)
    return names


def symbols_behind(names):
    """pynvml's functions call each other, and some choose among versions of a symbol."""
    source = Path(pynvml.__file__).read_text()
    functions = {part.name: part for part in ast.parse(source).body if isinstance(part, ast.FunctionDef)}
    pending = {getattr(getattr(pynvml, name), "__name__", "") for name in names} & functions.keys()
    seen, symbols = set(), set()
    while pending:
        name = pending.pop()
        seen.add(name)
        body = ast.unparse(functions[name])
        symbols |= set(re.findall(r"_nvmlGetFunctionPointer\('(\w+)'\)", body))
        pending |= (set(re.findall(r"\b(nvml\w+)\(", body)) & functions.keys()) - seen
    return symbols


def test_r535_has_every_function_that_we_call_but_for_the_cgroup_limits():
    symbols = symbols_behind(names_that_we_use())
    assert {"nvmlInitWithFlags", "nvmlDeviceGetMemoryInfo_v2", "nvmlDeviceGetFieldValues"} <= symbols
    # In a child, since the loader would give this copy to the tests that want the fake.
    code = (
        "import ctypes, sys; real = ctypes.CDLL(sys.argv[1]); print(*(n for n in sys.argv[2:] if not hasattr(real, n)))"
    )
    library = nvidia_packages.debian_libraries() / "libnvidia-ml.so.1"
    missing = subprocess.check_output([sys.executable, "-c", code, library, *symbols], text=True)
    assert missing.split() == ["nvmlDeviceSetMemoryLimits_v1"]
