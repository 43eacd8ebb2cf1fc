"""The library against NVIDIA's own headers and runtimes, and against the oldest glibc on both architectures."""

import json
import platform
import re
import shutil
import sys
from pathlib import Path

import pytest

from lab.processes import run
from lab.tools import conda_prefix
from tests import nvidia_packages
from tests.builders import ROOT
from tests.fake_cuda import HEADERS, NVIDIA, SHARED, build_driver, compile_c, variants
from tests.fake_cuda.boxes import MIB, Client
from tests.needs import cannot_run
from vendors.nvidia.limits.folders import built_library

LIMITER = ROOT / "limiter"
BASE = LIMITER / "base"
MACHINES = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}


@pytest.fixture(scope="module")
def hooks():
    program = '#include "entries.h"\n#define X(symbol, name, since, ...) @symbol name since@\nCUDA_HOOKS(X)'
    expanded = run(["cc", "-E", "-P", f"-I{BASE}", "-"], stdin=program)
    return {(symbol, name, int(since)) for symbol, name, since in re.findall(r"@(\w+) (\w+) (\d+)@", expanded)}


def test_the_library_compiles_with_nvidia_s_declarations_in_place_of_ours(tmp_path, hooks):
    types = {symbol: f"PFN_{name}_v{since}{'_ptsz' * ('_ptsz' in symbol)}" for symbol, name, since in hooks}
    checks = [f'_Static_assert(_Generic(&{symbol}, {kind}: 1, default: 0), "");' for symbol, kind in types.items()]
    (tmp_path / "check.c").write_text("\n".join(['#include "entries.h"', "#include <cudaTypedefs.h>", *checks]))
    sources = [tmp_path / "check.c", *LIMITER.glob("*/*.c")]
    assert compile_c(tmp_path / "none", "-fsyntax-only", "-DWITH_NVIDIA_HEADERS", f"-I{BASE}", *sources)


def test_our_constants_and_layouts_are_nvidia_s(tmp_path):
    text = (BASE / "abi.h").read_text()
    facts = [*re.findall(r"^ +([A-Z]\w+) = ", text, re.MULTILINE), "CU_STREAM_PER_THREAD", "sizeof(nvmlProcessInfo_t)"]
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", text, re.DOTALL):
        for field in re.findall(r"(\w+)(?:\[\d+\])?;", body):
            facts += [f"offsetof({name}, {field})"] * (field != "unused")
            facts += [f"sizeof((({name} *)0)->{field})"] * (field not in ("unused", "alloc"))
    for names in re.findall(
        r"^typedef (?:int|unsigned long long|unsigned|uint64_t|void(?= \*)) (.*);", text, re.MULTILINE
    ):
        facts += [f"sizeof({name.strip(' *')})" for name in names.split(",")]
    lines = "".join(f'printf("{fact} %ld\\n", (long){fact});\n' for fact in facts)
    (tmp_path / "facts.c").write_text(f'#include <stdio.h>\n#include "abi.h"\nint main(void) {{\n{lines}}}')
    ours, nvidias = (
        run([compile_c(tmp_path / "facts", f"-I{BASE}", *flags, tmp_path / "facts.c")]).splitlines()
        for flags in ([], ["-DWITH_NVIDIA_HEADERS"])
    )
    assert (ours, len(ours) > 100) == (nvidias, True)


def test_every_variant_of_a_function_that_we_replace_is_replaced(hooks):
    names = {name for _, name, _ in hooks}
    theirs = {(symbol, name, since) for symbol, name, since, _ in variants() if name in names}
    assert hooks <= theirs
    # These have 32-bit sizes and pointers, and no current context accepts them.
    assert {since for _, _, since in theirs - hooks} == {2000}
    newest = re.search(r"#define NEWEST_KNOWN_CUDA (\d+)", (BASE / "entries.h").read_text())[1]
    assert f"#define CUDA_VERSION {newest}\n" in (HEADERS / "cuda.h").read_text()


LOOKUPS = """
import json, sys
from ctypes import *
cuda = CDLL("libcuda.so.1")
class Owner(Structure):
    _fields_ = [("file", c_char_p), ("base", c_void_p), ("name", c_char_p), ("at", c_void_p)]
for name, version, flags in json.loads(sys.argv[1]):
    found, outcome, owner = c_void_p(), c_int(-1), Owner()
    status = cuda.cuGetProcAddress_v2(name.encode(), byref(found), version, c_uint64(flags), byref(outcome))
    CDLL(None).dladdr(found, byref(owner))
    print(status, outcome.value, (owner.file or b"").decode().rpartition("/")[2], (owner.name or b"").decode())
"""


@pytest.mark.parametrize("thunks", [{}, {"FAKE_THUNKS": "1"}], ids=["same addresses", "other addresses"])
def test_a_lookup_gives_the_variant_of_its_version_and_stream(shipped, fake_driver, hooks, thunks):
    def answers(*questions):
        env = {**shipped.box(1000).env, "LD_LIBRARY_PATH": str(fake_driver), **thunks}
        return run([sys.executable, "-S", "-c", LOOKUPS, json.dumps(questions)], env=env).splitlines()

    ordered = sorted(hooks)
    questions = [(name, since, 2 * ("_ptsz" in symbol)) for symbol, name, since in ordered]
    assert answers(*questions) == [f"0 0 libvgpu.so {symbol}" for symbol, _, _ in ordered]
    empty, too_old, unknown_abi, future = answers(
        ("", 12000, 0), ("cuMemCreate", 9000, 0), ("cuMemAlloc", 2000, 0), ("cuMemAlloc", 99000, 0)
    )
    assert (empty, too_old, "libcuda.so.1" in unknown_abi) == ("0 1  ", "0 2  ", True)
    assert ("libvgpu.so" in future) == (not thunks)


RUNTIME = """
import ctypes, re, sys
ctypes.CDLL(sys.argv[1]).cudaGetDeviceCount(ctypes.byref(ctypes.c_int()))
maps = [line.split() for line in open("/proc/self/maps")]
last = max(i for i, line in enumerate(maps) if "libcudart" in line[-1])
spans = [[int(x, 16) for x in line[0].split("-")] for line in maps[last:last + 2] if line[1].startswith("rw")]
words = {word for start, end in spans for word in memoryview(ctypes.string_at(start, end - start)).cast("Q")}
plain_dlsym = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)(("dlsym", ctypes.CDLL("libdl.so.2")))
for library in (sys.argv[2], "libcuda.so.1"):
    print(*(name for name in sys.argv[3:] if plain_dlsym(ctypes.CDLL(library)._handle, name.encode()) in words))
"""


@pytest.mark.parametrize(
    "runtime", ["cuda_runtime/lib/libcudart.so.11.0", "cuda_runtime/lib/libcudart.so.12", "cu13/lib/libcudart.so.13"]
)
@pytest.mark.parametrize("branch", [None, *nvidia_packages.BRANCHES], ids=lambda branch: f"R{branch or 'fake'}")
def test_the_real_runtime_ends_up_with_our_functions_and_none_of_the_driver_s(
    shipped, fake_driver, hooks, runtime, branch
):
    """With no GPU it allocates nothing, so we look for the pointers in its memory."""
    driver = nvidia_packages.libcuda_folder(branch) if branch else fake_driver
    box = shipped.box(1000)
    command = [sys.executable, "-S", "-c", RUNTIME, NVIDIA / runtime, box.folder / "libvgpu.so", *(h[0] for h in hooks)]
    ours, drivers = run(command, env={**box.env, "LD_LIBRARY_PATH": str(driver)}).split("\n")[:2]
    expected = {
        "cuMemAlloc_v2",
        "cuMemAllocAsync_ptsz",
        "cuLaunchKernel",
        "cuGraphLaunch_ptsz",
        "cuDevicePrimaryCtxRetain",
    }
    assert (expected - set(ours.split()), drivers) == (set(), "")


@pytest.mark.parametrize("branch", nvidia_packages.BRANCHES)
def test_each_lookup_in_nvidia_s_own_libcuda_gives_our_twin_of_its_answer(shipped, hooks, branch):
    versions = sorted({since for _, _, since in hooks} | {12000, 12080, 13000})
    names = sorted({name for _, name, _ in hooks})
    questions = [(name, version, flags) for name in names for version in versions for flags in (0, 1, 2)]
    command = [sys.executable, "-S", "-c", LOOKUPS, json.dumps(questions)]
    driver = {"LD_LIBRARY_PATH": str(nvidia_packages.libcuda_folder(branch))}
    bare, limited = (run(command, env=env | driver).splitlines() for env in (shipped.env, shipped.box(1000).env))

    replaced = {symbol for symbol, _, _ in hooks}
    expected = []
    for line in bare:
        status, outcome, library, symbol = line.split(" ")
        expected.append(" ".join([status, outcome, "libvgpu.so" if symbol in replaced else library, symbol]))
    assert limited == expected
    assert {line.split(" ")[3] for line in limited} >= {"cuMemAlloc_v2", "cuLaunchKernelEx_ptsz", "cuGraphLaunch"}


@pytest.mark.parametrize("machine", MACHINES)
def test_it_needs_only_an_old_libc_and_exports_only_what_it_replaces(machine, hooks):
    dump = run(["readelf", "--wide", "--dynamic", "--dyn-syms", built_library().with_name(f"libvgpu-{machine}.so")])
    assert set(re.findall(r"Shared library: \[(.*)\]", dump)) == {"libc.so.6"}
    needed = set(re.findall(r"@GLIBC_(\S+)", dump))
    assert max(tuple(map(int, version.split("."))) for version in needed) == (2, 17)
    exported = set(re.findall(r"(?:GLOBAL|WEAK) +DEFAULT +\d+ (\w+)", dump)) - {symbol for symbol, _, _ in hooks}
    assert exported == {"dlsym", "__asan_default_options", "nvmlDeviceGetMemoryInfo", "nvmlDeviceGetMemoryInfo_v2"}


def old_glibc(machine):
    return conda_prefix([f"sysroot_{MACHINES[machine]}==2.17"]) / f"{machine}-conda-linux-gnu/sysroot/lib64"


def old_compiler(machine):
    return [sys.executable, "-m", "ziglang", "cc", "-target", f"{machine}-linux-gnu.2.17", "-w", "-s"]


LATE_PROGRAM = """
__attribute__((weak)) void *__libc_dlopen_mode(const char *, int), *__libc_dlsym(void *, const char *);
int puts(const char *);
int main(int count, char **arguments) {
    if (count > 1) ((void (*)(void))__libc_dlsym(__libc_dlopen_mode(arguments[1], 1), "greet"))();
    return puts("ran") < 0;
}
"""
LATE_PLUGIN = """
#include <dlfcn.h>
void greet(void) {
    if (!dlsym(dlopen("libc.so.6", RTLD_LAZY), "cuMemAlloc_v2"))
        ((int (*)(const char *))dlsym(dlopen("libc.so.6", RTLD_LAZY), "puts"))("greeted");
}
"""


def test_a_program_of_glibc_2_17_runs_with_no_libdl_and_with_one_that_a_plugin_of_libc_s_brings(tmp_path):
    machine = platform.machine()
    (tmp_path / "program.c").write_text(LATE_PROGRAM)
    (tmp_path / "plugin.c").write_text(LATE_PLUGIN)
    program = compile_c(tmp_path / "program", tmp_path / "program.c", compiler=old_compiler(machine))
    plugin = compile_c(tmp_path / "plugin.so", *SHARED, tmp_path / "plugin.c", compiler=old_compiler(machine))
    shutil.copy(old_glibc(machine) / "libc.so.6", tmp_path)
    command = [old_glibc(machine) / "ld-2.17.so", "--inhibit-cache", "--library-path", tmp_path, program]
    env = {"LD_PRELOAD": str(built_library())}
    assert run(command, env=env) == "ran\n"
    shutil.copy(old_glibc(machine) / "libdl.so.2", tmp_path)
    assert run([*command, plugin], env=env) == "greeted\nran\n"


@pytest.mark.parametrize(
    "machine", [pytest.param(name, marks=() if name == platform.machine() else pytest.mark.matrix) for name in MACHINES]
)
def test_it_holds_a_limit_on_glibc_2_17(shipped, tmp_path, machine):
    emulator = [] if machine == platform.machine() else [f"qemu-{machine}"]
    if emulator and not shutil.which(emulator[0]):
        cannot_run(f"{emulator[0]} is missing; install qemu-user")
    libraries = old_glibc(machine)
    driver = build_driver(tmp_path / "driver", compiler=old_compiler(machine))
    box = shipped.box(1000)
    shutil.copy(built_library().with_name(f"libvgpu-{machine}.so"), box.folder / "libvgpu.so")
    command = [libraries / "ld-2.17.so", "--library-path", f"{libraries}:{driver}", driver / "client", "proc12"]
    if emulator:
        client = Client(
            [*emulator, "-E", f"LD_PRELOAD={box.folder}/libvgpu.so", *command], shipped.env, tmp_path / "errors"
        )
    else:
        client = Client(command, box.env, tmp_path / "errors")
    shipped.undo.callback(client.close)
    client.do("open", 0), client.alloc(700)
    assert (client.do("info"), client.refuses(1)) == ([0, 1000 * MIB], True)
    assert "libc-2.17.so" in Path(f"/proc/{client.process.pid}/maps").read_text()
