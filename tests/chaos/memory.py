"""Whether one process keeps more and more."""

import re
from pathlib import Path

MOST_GROWTH = 0.10


class MemoryWatch:
    def __init__(self, process):
        self.readings_mib = []
        self._process = process

    def read(self):
        assert self._process.poll() is None, "the process has ended, and another one's memory would prove nothing"
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        self.readings_mib.append(round(int(re.search(r"VmRSS:\s+(\d+) kB", status)[1]) / 1024, 1))

    def problems(self):
        first, *_, last = self.readings_mib
        return {f"its memory grew from {first} to {last} MiB"} if last > (1 + MOST_GROWTH) * first else set()
