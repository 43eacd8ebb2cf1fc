"""A real driver. These tests change none of its settings, and want idle cards with 16 GiB free."""

import pytest

from tests.fake_cuda import HERE, compile_c
from tests.fake_cuda.boxes import Node, plain_env
from vendors.driver import DriverError
from vendors.nvidia.health import XidRules
from vendors.nvidia.nvml import NvmlCards


@pytest.fixture(scope="session")
def real_client(tmp_path_factory):
    source = NvmlCards(rules=XidRules())
    try:
        if not source.read():
            pytest.skip("NVIDIA's driver lists no GPU")
    except DriverError as error:
        pytest.skip(f"there is no GPU: {error}")
    finally:
        source.close()
    libraries = ["-l:libcuda.so.1", "-l:libnvidia-ml.so.1", "-ldl", "-pthread"]
    return compile_c(tmp_path_factory.mktemp("gpu") / "client", HERE / "client.c", *libraries)


@pytest.fixture
def node(real_client, tmp_path):
    env = {**plain_env(), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # NVML's order.
    made = Node(tmp_path, NvmlCards(rules=XidRules()), real_client, env=env)
    with made.undo:
        yield made
