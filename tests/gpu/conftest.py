"""A real driver. These tests change none of its settings, and want idle cards with 16 GiB free."""

from contextlib import closing
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.fake_cuda.boxes", "tests.memory_contract")

from tests.fake_cuda.boxes import Node, plain_env  # noqa: E402
from vendors.common.driver import DriverError  # noqa: E402
from vendors.nvidia.hardware.health import XidRules  # noqa: E402
from vendors.nvidia.hardware.nvml import NvmlCards  # noqa: E402


@pytest.fixture(scope="session")
def real_client(tmp_path_factory):
    with closing(NvmlCards(rules=XidRules())) as source:
        try:
            if not source.read():
                pytest.exit("NVIDIA's driver lists no GPU", returncode=1)
        except DriverError as error:
            pytest.exit(str(error), returncode=1)
    if (packed := Path(__file__).with_name("client")).exists():
        return packed
    from tests.gpu.kit import build_client

    return build_client(tmp_path_factory.mktemp("gpu") / "client")


@pytest.fixture
def node(real_client, tmp_path):
    env = {**plain_env(), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # NVML's order.
    made = Node(tmp_path, NvmlCards(rules=XidRules()), real_client, env=env)
    with made.undo:
        yield made
