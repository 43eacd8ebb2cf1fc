"""`make test-gpu`. $GPU_PYTHON names an interpreter that has PyTorch or vLLM, and $GPU_MODEL a model for vLLM."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fake_cuda.boxes import MIB
from tests.memory_contract import MemoryContract
from vendors.nvidia.limits.files import CorePolicy

PYTHON = os.environ.get("GPU_PYTHON", sys.executable)


class TestOnTheRealDriver(MemoryContract):
    pass


def test_a_context_is_charged_what_the_driver_says(node):
    node.box(3000).start()
    [use] = node.supervise()
    print(f"a context costs {use.context_bytes // MIB} MiB, and {use.uncounted_bytes // MIB} more are not counted")
    assert (use.context_bytes > 0, use.uncounted_bytes < 64 * MIB) == (True, True)


@pytest.mark.parametrize("load", [("kernel", 500, 20), ("kernel", 2000, 1), ("graph", 8000, 4)], ids=str)
def test_shares_of_20_and_60_hold(node, load):
    [alone] = node.compete([(node.box(2000), ("proc12",), *load)], seconds=5)
    jobs = [(node.box(2000, cores=cores), ("proc12", "twins"), *load) for cores in (20, 60)]
    shares = [100 * part / alone for part in node.compete(jobs, seconds=30)]
    print(f"{load}: {shares[0]:.1f} and {shares[1]:.1f} percent of the work done alone")
    assert shares == pytest.approx([20, 60], abs=5)


def run_workload(box, name, *, needs):
    if subprocess.run([PYTHON, "-c", f"import {needs}"], capture_output=True).returncode:
        pytest.skip(f"{PYTHON} has no {needs}; set GPU_PYTHON to one that has")
    command = [PYTHON, Path(__file__).with_name("workloads.py"), name]
    done = subprocess.run(command, env=box.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("allocator", ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"])
def test_pytorch_sees_its_share_and_replays_graphs_while_throttled(node, allocator):
    node.configure(core_policy=CorePolicy.FORCE)
    node.env["PYTORCH_CUDA_ALLOC_CONF"] = allocator
    box = node.box(4000, cores=30)
    result = run_workload(box, "graphs", needs="torch")
    assert (result, box.usage().delays > 0) == ({"total_mib": 4000, "refused": True, "replay_is_right": True}, True)


def test_nccl_reduces_over_two_throttled_cards(node):
    if len(node.devices) < 2:
        pytest.skip("it needs two cards")
    node.configure(core_policy=CorePolicy.FORCE)
    assert run_workload(node.box(4000, 4000, cores=30), "nccl", needs="torch") == {"sum": 3}


@pytest.mark.timeout(900)
def test_vllm_sizes_itself_to_its_share(node):
    if "GPU_MODEL" not in os.environ:
        pytest.skip("set GPU_MODEL to a small model, such as openai-community/gpt2")
    box = node.box(8000)
    assert (run_workload(box, "vllm", needs="vllm"), box.usage().refusals) == ({"tokens": 8}, 0)
