"""What the limiter costs and how well its shares hold, on the fake driver and the real clock: `make bench-limiter`."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests import fake_cuda, fake_nvml
from tests.fake_cuda.boxes import Box, Node, plain_env

_TRIES = 20
_SECONDS = 30
_LOADS = {
    "0.5 ms kernels, 20 at a time": ("kernel", 500, 20),
    "2 ms kernels, each awaited": ("kernel", 2000, 1),
    "8 ms graphs, 4 at a time": ("graph", 8000, 4),
    "50 ms kernels": ("kernel", 50_000, 1),
}


@contextmanager
def _node(build: Path) -> Iterator[Node]:
    with tempfile.TemporaryDirectory() as folder:
        machine = fake_nvml.NvmlMachine(Path(folder), build)
        os.environ.update(machine.env)
        machine.install("A100-40GB", "A100-40GB")
        node = Node(Path(folder), machine.source(time.monotonic), build / "client", env=plain_env())
        with node.undo:
            yield node


def _compare(label: str, what: str, bare: Box, limited: Box) -> None:
    clients = bare.start("proc12"), limited.start("proc12")
    tries = [[client.do("measure", what, 20_000)[0] / 1000 for client in clients] for _ in range(_TRIES)]
    without, with_ours = map(min, zip(*tries, strict=True))
    print(f"{label:44}{without:9.1f}{with_ours:9.1f}{with_ours - without:+9.1f}{with_ours / without:8.2f}")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        build = fake_cuda.build_driver(fake_nvml.build(Path(folder)), "-O2")
        print(f"{'nanoseconds':44}{'bare':>9}{'limited':>9}{'more':>9}{'ratio':>8}")
        with _node(build) as node:
            bare = node.box(40960, cores=100)
            _compare("unthrottled launch", "launch", bare, node.box(3000, cores=30))
            _compare("  in a container with two cards", "launch", bare, node.box(3000, 3000, cores=30))
            _compare("allocation and its free", "allocation", bare, crowded := node.box(3000))
            for _ in range(200):
                crowded.start().alloc(1)
            _compare("  beside 200 other processes", "allocation", bare, crowded)

        print(f"\n{f'percent of {_SECONDS} s, for shares of':44}{20:9}{60:9}")
        for label, load in _LOADS.items():
            with _node(build) as node:
                jobs = [(node.box(1000, cores=cores), ("proc12",), *load) for cores in (20, 60)]
                print(f"{label:44}" + "".join(f"{part:9.1f}" for part in node.compete(jobs, seconds=_SECONDS)))


if __name__ == "__main__":
    main()
