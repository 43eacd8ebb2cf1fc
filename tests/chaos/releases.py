"""The lab's release, but able to run the chart and the code of another source tree."""

import shutil
import subprocess
import sys

from lab.processes import run
from lab.release import Release
from tests.builders import ROOT
from tests.needs import cannot_run

FIRST_RELEASE = "ac50d1b"
LIMITS = "vendors/nvidia/limits"


def unpack_first_release(folder):
    archive, source = folder / f"{FIRST_RELEASE}.tar", folder / FIRST_RELEASE
    if subprocess.run(["git", "-C", ROOT, "archive", f"--output={archive}", FIRST_RELEASE]).returncode:
        cannot_run(f"this test needs a clone that has commit {FIRST_RELEASE}")
    source.mkdir()
    run(["tar", "--extract", f"--file={archive}", f"--directory={source}"])
    # Its plugin does not start without a limiter. No container runs here to load it, so today's will do.
    for library in (ROOT / LIMITS).glob("*.so"):
        shutil.copy(library, source / LIMITS)
    return source


class ReleaseFromSource(Release):
    def __init__(self, plane, values):
        super().__init__(plane, values)
        self.sources = {}
        """By the name of a process, the tree that it starts from. Any other is a quick fork of today's code."""

    def apply_chart_of(self, source):
        self._apply(source / "charts/slicewise")

    def _start_module(self, name, module, *args):
        if source := self.sources.get(name):
            self._processes.start(name, [sys.executable, "-P", "-m", module, *args], env={"PYTHONPATH": str(source)})
        else:
            super()._start_module(name, "tests.chaos.nodes" if module == "lab.nodes" else module, *args)
