"""`python workloads.py NAME` runs under the limiter, and prints its result as a last line of JSON."""

import json
import os
import sys
import tempfile
import time

import torch


def graphs():
    try:
        torch.empty(4000 << 20, dtype=torch.uint8, device="cuda")
        refused = False
    except torch.cuda.OutOfMemoryError:
        refused = True
    matrix = torch.rand(4096, 4096, device="cuda")
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        expected = matrix @ matrix
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        product = matrix @ matrix
    for _ in range(300):
        graph.replay()
    return {
        "total_mib": torch.cuda.mem_get_info()[1] >> 20,
        "refused": refused,
        "replay_is_right": torch.allclose(product, expected),
    }


def train(width, batch):
    """The milliseconds of a step, and the last loss."""
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(width, 8, 4 * width, dropout=0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    inputs, targets = torch.randn(2, batch, 256, width, device="cuda")

    def steps(count):
        start = time.perf_counter()
        for _ in range(count):
            with torch.autocast("cuda"):
                loss = torch.nn.functional.mse_loss(model(inputs), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        torch.cuda.synchronize()
        return 1000 * (time.perf_counter() - start) / count, loss.item()

    steps(20)
    return steps(200)


def training():
    """The small model waits for its launches, and the large one for the card."""
    results = {"small": train(128, 4), "large": train(1024, 48)}
    return {
        "total_mib": torch.cuda.mem_get_info()[1] >> 20,
        "step_ms": {size: step_ms for size, (step_ms, _) in results.items()},
        "loss": [loss for _, loss in results.values()],
    }


def reduce_as(rank, meeting, results):
    torch.cuda.set_device(rank)
    torch.distributed.init_process_group("nccl", init_method=f"file://{meeting}", rank=rank, world_size=2)
    for _ in range(200):
        torch.distributed.all_reduce(values := torch.full((1 << 24,), rank + 1.0, device="cuda"))
    results.put(int(values[-1]))
    torch.distributed.destroy_process_group()


def nccl():
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    results = torch.multiprocessing.get_context("spawn").SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(reduce_as, (f"{folder}/meeting", results), nprocs=2)
    return {"sum": results.get()}


def vllm():
    os.environ |= {"VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1"}
    from vllm import LLM, SamplingParams

    model = LLM(os.environ["GPU_MODEL"], gpu_memory_utilization=0.8, max_model_len=256)
    [answer] = model.generate(["One, two,"], SamplingParams(max_tokens=8, ignore_eos=True))
    return {"tokens": len(answer.outputs[0].token_ids)}


if __name__ == "__main__":
    print(json.dumps({"graphs": graphs, "training": training, "nccl": nccl, "vllm": vllm}[sys.argv[1]]()))
