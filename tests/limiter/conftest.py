"""A test that takes `node` runs on the library that ships, and on builds under the sanitizers."""

import subprocess

import pytest

from tests import fake_cuda
from tests.fake_cuda.boxes import Node, plain_env

SANITIZERS = {
    "asan-ubsan": ("-fsanitize=address,undefined", "libasan.so"),
    "tsan": ("-fsanitize=thread", "libtsan.so"),
}


@pytest.fixture(scope="session", params=["shipped", *SANITIZERS])
def build(request, tmp_path_factory):
    if request.param == "shipped":
        return {}
    flag, runtime = SANITIZERS[request.param]
    library = tmp_path_factory.mktemp(request.param) / "libvgpu.so"
    fake_cuda.build_limiter(library, "-g", flag, "-fno-sanitize-recover=all")
    runtime = subprocess.check_output(["cc", f"-print-file-name={runtime}"], text=True).strip()
    # Older sanitizers cannot cope with the wider address randomisation of newer kernels.
    launcher = ["setarch", "-R", "sh", "-c", f'LD_PRELOAD="{runtime} $LIMITER" exec "$@"', "sh"]
    return {"library": library, "launcher": launcher}


@pytest.fixture(scope="session")
def virtual_time(tmp_path_factory):
    output = tmp_path_factory.mktemp("clock") / "libvirtual-time.so"
    return fake_cuda.compile_c(output, *fake_cuda.SHARED, fake_cuda.HERE / "virtual_time.c")


def open_node(machine, clock, client, **options):
    machine.install("A100-40GB", "A100-40GB")
    env = {**plain_env(), **machine.env, "FAKE_CONTEXT_MIB": "300", "TSAN_OPTIONS": "die_after_fork=0"}
    made = Node(machine.folder, machine.source(clock), client, env=env, **options)
    with made.undo:
        yield made


@pytest.fixture
def node(build, fake_driver, nvml_machine, clock):
    yield from open_node(nvml_machine, clock, fake_driver / "client", **build)


@pytest.fixture
def shipped(fake_driver, nvml_machine, clock):
    """Only the library that ships."""
    yield from open_node(nvml_machine, clock, fake_driver / "client")
