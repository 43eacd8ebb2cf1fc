"""What a test needs of the machine. A user's run skips without it; CI's fails."""

import os
import shutil

import pytest


def cannot_run(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or cannot_run(f"this test needs {names[0]} on PATH")
