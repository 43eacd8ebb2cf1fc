"""`make test-gpu`. $GPU_PYTHON names an interpreter that has PyTorch or vLLM, and $GPU_MODEL a model for vLLM.

$GPU_SECONDS is how long core shares compete, and $GPU_TOLERANCE by how many points they may be off.
"""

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
SECONDS = int(os.environ.get("GPU_SECONDS", "30"))
TOLERANCE = int(os.environ.get("GPU_TOLERANCE", "5"))


class TestOnTheRealDriver(MemoryContract):
    pass


def test_a_context_is_charged_what_the_driver_says(node):
    node.box(3000).start()
    [use] = node.supervise()
    print(f"a context costs {use.context_bytes // MIB} MiB, and {use.uncounted_bytes // MIB} more are not counted")
    assert (use.context_bytes > 0, use.uncounted_bytes < 64 * MIB) == (True, True)


@pytest.mark.parametrize("load", [("kernel", 500, 20), ("kernel", 2000, 1), ("graph", 8000, 4)], ids=str)
def test_shares_of_20_and_60_hold(node, load):
    # A busy host can only slow a run down, so the better of two is nearer to what the card can do.
    unlimited = [(node.box(2000), ("proc12",), *load)]
    alone = max(node.compete(unlimited, seconds=min(SECONDS, 3))[0] for _ in range(2))
    jobs = [(node.box(2000, cores=cores), ("proc12", "twins"), *load) for cores in (20, 60)]
    node.compete(jobs, seconds=1)  # Nothing is throttled until the agent has seen both at work.
    shares = [100 * part / alone for part in node.compete(jobs, seconds=SECONDS)]
    print(f"{load}: {shares[0]:.1f} and {shares[1]:.1f} percent of the work done alone")
    assert shares == pytest.approx([20, 60], abs=TOLERANCE)


def run_workload(box, name, *, needs):
    is_there = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec('{needs}'))"
    if subprocess.run([PYTHON, "-c", is_there]).returncode:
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


def test_a_training_loop_learns_the_same_with_the_limiter_and_is_timed(node):
    capacity = node.devices[0].kind.capacity
    boxes = {
        "without the limiter": node.box(capacity.memory_mib, cores=100),
        "with it": node.box(8000, cores=50),
        "held to 50 cores": node.box(8000, cores=50, GPU_CORE_UTILIZATION_POLICY="force"),
    }
    results = {label: run_workload(box, "training", needs="torch") for label, box in boxes.items()}
    bare = results["without the limiter"]
    for label, result in results.items():
        for size, step_ms in result["step_ms"].items():
            print(
                f"\na {size} model {label}: {step_ms:.2f} ms a step, {step_ms / bare['step_ms'][size]:.2f} times",
                end="",
            )
        assert result["loss"] == pytest.approx(bare["loss"], rel=0.05)
    assert [result["total_mib"] == 8000 for result in results.values()] == [False, True, True]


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
