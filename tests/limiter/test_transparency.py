"""What a program must not be able to notice."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.fake_cuda import SHARED, compile_c
from vendors.nvidia.limits.folders import built_library

SOURCE = Path(__file__).with_name("bystander.c")


def output(command, env):
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


@pytest.fixture(scope="module")
def bystander(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bystander")
    linked = [compile_c(folder / f"{name}.so", *SHARED, f"-DLIBRARY=in_{name}", SOURCE) for name in ("first", "second")]
    private = compile_c(folder / "private.so", "-shared", "-fPIC", "-DLIBRARY=in_private", "-DLOOKS_LIKE_CUDA", SOURCE)
    return [compile_c(folder / "program", SOURCE, *linked, "-ldl"), private]


def test_lookups_give_what_they_would_without_us(node, bystander):
    box = node.box(1000)
    expected = output(bystander, node.env)
    for line in (
        "first asks next again for greet: second.so\n",
        "second asks next for greet: nothing, error\n",
        "private asks default for cuMemAlloc_v2: private.so\n",
        "program asks default for cuMemAlloc_v2: nothing, error\n",
    ):
        assert line in expected[1]
    assert output([*node.launcher, *bystander], box.env) == expected


def test_a_library_that_only_shares_a_name_with_the_loaded_driver_keeps_its_function(node, bystander, fake_driver):
    """As on WSL, where libcuda.so.1 looks its own names up in a second library."""
    node.preloads.append(fake_driver / "libcuda.so.1")
    box = node.box(1000)
    env = {**box.env, node.preload_variable: " ".join(reversed(box.env[node.preload_variable].split()))}
    lines = output([*node.launcher, *bystander], env)[1].splitlines()
    assert "program asks private for cuMemAlloc_v2: private.so" in lines
    assert "program asks libm for cuMemAlloc_v2: nothing, error" in lines
    assert "program asks default for cuMemAlloc_v2: libvgpu.so" in lines


def test_a_program_without_a_gpu_opens_no_file_of_ours(shipped):
    box = shipped.box(1000)
    script = ["sh", "-c", "ls /proc/self/fd; grep -E '^(Sig[BIC]|Umask|Threads)' /proc/self/status; exit 7"]
    assert output(script, box.env) == output(script, shipped.env)
    maps = output(["cat", "/proc/self/maps"], box.env)[1]
    assert [name for name in ("libvgpu.so", "/limits\n", "/usage\n", "libcuda", "libpthread") if name in maps] == [
        "libvgpu.so"
    ]


def test_a_program_that_is_refused_keeps_its_signals_its_umask_and_its_one_thread(node):
    def state(client):
        lines = Path(f"/proc/{client.process.pid}/status").read_text().splitlines()
        return [line for line in lines if line.startswith(("SigBlk", "SigIgn", "SigCgt", "Umask", "Threads"))]

    limited, whole = node.box(1000, cores=50, GPU_CORE_UTILIZATION_POLICY="force"), node.box(40960, cores=100)
    clients = limited.start(), whole.start()
    for client in clients:
        client.refuses(2000), client.do("work", "kernel", 100, 1, 10)
    assert (limited.usage().refusals, state(clients[0])) == (1, state(clients[1]))


def test_our_logging_cannot_kill_a_program_whose_stderr_is_a_broken_pipe(shipped):
    reader, writer = os.pipe()
    os.close(reader)
    commands = f"open 0\nalloc plain {2**31}\n"
    done = subprocess.run(
        [shipped.client], env=shipped.box(1000).env, input=commands, text=True, stdout=-1, stderr=writer
    )
    os.close(writer)
    assert (done.returncode, done.stdout) == (0, "0\n2 0\n")


def test_a_program_built_with_a_sanitizer_still_starts(tmp_path):
    (tmp_path / "main.c").write_text("int main(void) { return 7; }")
    program = compile_c(tmp_path / "main", "-fsanitize=address", tmp_path / "main.c")
    assert output(["setarch", "-R", program], {**os.environ, "LD_PRELOAD": str(built_library())}) == (7, "", "")
