import subprocess
import sys
from importlib import import_module

import pytest

from slicewise.cli.entry import build_parser
from slicewise.config.records import settings_from

WITH_ONLY_THE_KIT_S_LIBRARIES = """
import sys
from importlib.metadata import packages_distributions

for name, distributions in packages_distributions().items():
    if name not in sys.modules and {"msgspec", "nvidia-ml-py", "slicewise"}.isdisjoint(distributions):
        sys.modules[name] = None
from slicewise.cli.entry import main
import slicewise.cli.commands.selftest
main(sys.argv[1:])
"""


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("0s", 0),
        ("007s", 7),
        ("1.5h", 5400),
        ("1h2m3s4ms5us6000ns", 3723.004011),
        ("30s1m", 90),
        (".5s", 0.5),
        ("30d", 30 * 86400),
    ],
)
def test_a_duration_is_spelled_as_in_go_or_in_days(text, seconds):
    assert build_parser().parse_args(["top", f"--kube-timeout={text}"]).kube_timeout == seconds


@pytest.mark.parametrize("text", ["-5s", "5", "s", "", "1..2s", "5 m", "1m-5s", "9" * 400 + "h"], ids=lambda t: t[:9])
def test_a_wrong_duration_is_refused_with_examples(capsys, text):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["top", f"--kube-timeout={text}"])
    assert "write it like 28s" in capsys.readouterr().err


@pytest.mark.parametrize(
    "command_line",
    [
        "cleanup --state-dir=/s",
        "dashboard",
        "demo -f a -f b",
        "device-plugin --node-name=n --state-dir=/s --checkpoint-labels=a,b",
        "doctor",
        "explain p",
        "mps-daemon",
        "resize p",
        "scheduler --webhook-bind=:1 --gpu-scheduler-policy=binpack,topology-aware --node-label-selector=a=b",
        "selftest",
        "simulate --demand=130%",
        "top",
    ],
)
def test_each_command_s_record_fits_its_flags(command_line):
    args = build_parser().parse_args(command_line.split())
    record = import_module(f"slicewise.cli.commands.{args.command.replace('-', '_')}")._Flags
    assert isinstance(settings_from(args, record), record)


@pytest.mark.parametrize("arguments", [["--help"], ["selftest", "--help"]], ids=" ".join)
def test_help_and_selftest_load_only_what_the_gpu_kit_has(arguments):
    command = [sys.executable, "-c", WITH_ONLY_THE_KIT_S_LIBRARIES, *arguments]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert ended.stdout.startswith("usage: slicewise")
