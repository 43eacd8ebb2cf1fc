"""What the server of `tests/forks.py` imports once, for all its forks."""

import importlib
import os

from tests.forks import die_with_parent

die_with_parent()  # It would else live for as long as any of its forks.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As the command does before it imports numpy.

for command in ("scheduler", "device_plugin", "top", "explain", "doctor"):
    importlib.import_module(f"slicewise.cli.commands.{command}")
importlib.import_module("lab.nodes")
