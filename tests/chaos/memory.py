"""Whether one process keeps more and more."""

import re
from pathlib import Path

MOST_GROWTH = 0.10


class MemoryWatch:
    def __init__(self, process):
        self.readings_mib = []
        self._process = process
        self._most_files_kib = 0

    def read(self):
        assert self._process.poll() is None, "the process has ended, and another one's memory would prove nothing"
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        own_kib, files_kib = (int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) for field in ("RssAnon", "RssFile"))
        # The kernel may page out the program's files, which would hide as much growth.
        self._most_files_kib = max(self._most_files_kib, files_kib)
        self.readings_mib.append(round((own_kib + self._most_files_kib) / 1024, 1))

    def problems(self):
        first, *_, last = self.readings_mib
        return {f"its memory grew from {first} to {last} MiB"} if last > (1 + MOST_GROWTH) * first else set()
