import subprocess
import sys

import pytest


@pytest.mark.parametrize("command", ["explain absent", "resize absent --gpumem=1"])
def test_a_kubeconfig_that_can_be_read_only_once_gives_the_namespace_too(plane, command):
    arguments = [sys.executable, "-m", "slicewise", *command.split(), "--kubeconfig=/dev/stdin"]
    ended = subprocess.run(arguments, input=plane.kubeconfig.read_text(), capture_output=True, text=True, check=False)
    assert "there is no pod absent in namespace default" in ended.stderr
