import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from slicewise.cli.entry import build_parser
from tests.builders import ROOT
from tests.forks import run_slicewise

PLUGIN = "device-plugin --node-name n1"


def slicewise(*args, **env):
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("KUBE", "NODE_NAME"))}
    return run_slicewise(*args, env={**clean, **env})


@pytest.fixture
def kubeconfig(tmp_path):
    config = {
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "u", "user": {"token": "t"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "c",
    }
    (tmp_path / "config").write_text(json.dumps(config))
    return tmp_path / "config"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("scheduler --node-scheduler-policy=pack", "'pack' is not allowed; use one of binpack, spread"),
        (
            "scheduler --gpu-scheduler-policy binpack,fast",
            "'fast' is not allowed; use one of binpack, spread, numa, mutex",
        ),
        ("scheduler --http_bind 8080", "is not HOST:PORT"),
        ("scheduler --node-lock-timeout 5", "write it like 28s"),
        ("scheduler --overwrite-env=yes", "is not true or false"),
        ("scheduler --default-cores 101", "from 0 to 100"),
        ("scheduler --node-label-selector gpu", "KEY=VALUE"),
        ("scheduler --no-such-flag", "unrecognized arguments"),
        ("scheduler --cert_file x", "give both or neither"),
        ("scheduler", "no cluster found"),
        ("scheduler --kubeconfig /no/such/file", "cannot read kubeconfig /no/such/file"),
        ("scheduler --kubeconfig /dev/null", "cannot use kubeconfig /dev/null"),
        ("scheduler --kubeconfig {config} --cert_file {config} --key_file {config}", "as a PEM certificate"),
        ("device-plugin", "give --node-name or set NODE_NAME"),
        (f"{PLUGIN} --mode sliced", "use one of hami-core"),
        (f"{PLUGIN} --emulate 2xV100", "unknown model 'V100'; use one of T4, L4, A30, A100-40GB"),
        (f"{PLUGIN} --emulate 0xT4", "from 1 to 128 cards"),
        (f"{PLUGIN} --emulate T4", "neither a layout file nor COUNTxMODEL"),
        (f"{PLUGIN} --emulate {'x' * 5000}", "neither a layout file nor COUNTxMODEL"),
        (f"{PLUGIN} --device-memory-scaling nan", "not a number from"),
        (f"{PLUGIN} --kubeconfig {{config}} --state-dir {{config}}/state", "give a writable --state-dir"),
        (f"{PLUGIN} --kubeconfig {{config}} --kubelet-dir {{config}}{'x' * 99}", "give a shorter --kubelet-dir"),
        (f"{PLUGIN} --vgpu 0", "'0' is not a whole number from 1 to 48"),
        (f"{PLUGIN} --vgpu 49", "'49' is not a whole number from 1 to 48"),
        (f"{PLUGIN} --vgpu 4 --resource-vgpu=", "--vgpu has no resource to serve"),
        (f"{PLUGIN} --card-modes 0=fast", "'fast' is not allowed; use one of hami-core, mps"),
        (f"{PLUGIN} --hook-path /a:b", "without spaces or colons"),
        ("mps-daemon --mps-dir {config}/mps", "give a writable --mps-dir"),
        ("top --kubeconfig {config}", "cannot reach the API server at https://127.0.0.1:1"),
        ("explain p -f x --kubeconfig {config}", "give a pod's name, or -f FILE"),
        ("explain p --kubeconfig {config}", "cannot reach the API server"),
        ("doctor", "no cluster found"),
        ("dashboard --port 0 --kubeconfig {config}", "cannot reach the API server"),
        ("resize p --gpumem lots", "gpumem 'lots' is not a number of MiB"),
        ("simulate --nodes /no/such/file --pods x", "cannot read /no/such/file"),
        ("demo -f /no/such/file", "/no/such/file does not exist"),
    ],
    ids=lambda value: value[:50],
)
def test_bad_input_gets_one_line_with_its_cause(command, cause, kubeconfig, tmp_path):
    done = slicewise(*command.format(config=kubeconfig).split(), HOME=str(tmp_path))
    assert done.returncode != 0
    [line] = done.stderr.splitlines()
    assert cause in line


def test_a_port_in_use_is_named_and_a_flag_without_effect_says_so(kubeconfig):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = f"--http_bind=127.0.0.1:{taken.getsockname()[1]} --metrics-bind-address=127.0.0.1:0 --kube-qps=5"
        warning, error = slicewise("scheduler", *flags.split(), KUBECONFIG=str(kubeconfig)).stderr.splitlines()
    assert (
        json.loads(warning)["message"]
        == "--kube-qps=5 has no effect: requests are limited to 64 at a time, not by rate"
    )
    assert "Address already in use" in error
    assert "give another --http_bind" in error


def test_flags_are_taken_as_go_spells_them():
    args = build_parser().parse_args(["scheduler", "--debug", "-v=4", "--force-overwrite-default-scheduler=F"])
    assert (args.debug, args.v, args.force_overwrite_default_scheduler) == (True, 4, False)


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "slicewise", "scheduler", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "argparse" in imports
    assert [name for name in ("fastapi", "grpc", "kubernetes", "numpy", "pynvml") if name in imports] == []


def test_the_docs_name_every_flag():
    reference = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    commands = "scheduler", "device-plugin", "mps-daemon", "demo", "top", "explain", "doctor", "dashboard", "resize"
    commands += "simulate", "selftest", "cleanup", "drain", "migrate"
    helps = "".join(slicewise(command, "--help").stdout for command in commands)
    assert helps.count("examples:") == len(commands)
    flags = {line.split()[0].rstrip(",") for line in helps.splitlines() if line.startswith("  -")} - {"-h"}
    assert len(flags) > 40
    assert [flag for flag in sorted(flags) if f"`{flag}`" not in reference] == []


@pytest.mark.parametrize(
    ("typed", "offered"), [("slicewise mi", ["migrate"]), ("slicewise top --w", ["--wide", "--watch"])]
)
def test_bash_completes_commands_and_flags(typed, offered):
    script = """
        eval "$(slicewise completion bash)"
        COMP_LINE=$1 COMP_POINT=${#1} COMP_TYPE=9
        $(complete -p slicewise | sed 's/.*-F //; s/ .*//') slicewise 2>/dev/null
        echo "${COMPREPLY[@]}"
    """
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script, "bash", typed], env=env, capture_output=True, text=True, check=True)
    assert done.stdout.split() == offered
