"""The `slicewise` command. A subcommand's libraries are imported only when it runs."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from protocol.errors import InputError
from slicewise.cli import service_flags as commands
from slicewise.cli import tool_flags as tools

_COMMANDS = (
    (
        "demo",
        tools.demo,
        "run a local cluster with emulated cards, and place some pods on it",
        "",
        "--keep -f pods.yaml",
    ),
    ("top", tools.top, "show what is booked, used and free on each card, and who holds it", "", "--watch", "--json"),
    ("explain", tools.explain, "say why a pod waits, and what would make it fit", "train-0 -n ml", "-f job.yaml"),
    ("doctor", tools.doctor, "check the installation, and name the cure for what is wrong", "", "--try-node gpu-1"),
    ("dashboard", tools.dashboard, "serve a read-only live page on loopback", "", "--port 9000"),
    ("resize", tools.resize, "change a running pod's share", "web-0 --gpumem 6000", "web-0 --gpucores 50 -c model"),
    (
        "simulate",
        tools.simulate,
        "replay a trace of pods under several policies, and compare them",
        "--nodes nodes.csv --pods pods.csv --seed 1 --demand 130% --plot plot.svg",
        "--from-cluster --nodes more-nodes.csv",
    ),
    ("selftest", tools.selftest, "try discovery and the limiter on this machine's GPU", "", "--card 1 --json"),
    ("cleanup", tools.cleanup, "remove what an uninstalled Slicewise has left", "--dry-run", "--node-name THIS_NODE"),
    (
        "scheduler",
        commands.scheduler,
        "serve the kube-scheduler extender and the webhook",
        "--http_bind 127.0.0.1:8080",
    ),
    ("device-plugin", commands.device_plugin, "run the node agent", "--node-name n1 --emulate 2xA100-40GB"),
    ("mps-daemon", commands.mps_daemon, "keep NVIDIA's MPS daemon running for the cards in mode mps", ""),
)


def _examples(*commands_and_flags: tuple[str, str]) -> str:
    return "\n".join(["examples:", *(f"  slicewise {name} {flags}".rstrip() for name, flags in commands_and_flags)])


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`\n")


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        print("slicewise", importlib.import_module("importlib.metadata").version("slicewise"))
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Our arrays are small, and its other threads would only spin.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names can have what the terminal's encoding lacks.
    args = build_parser().parse_args(argv)
    try:
        status: int = importlib.import_module(f"slicewise.cli.commands.{args.command.replace('-', '_')}").run(args)
    except InputError as error:
        print(f"slicewise {args.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    return status


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="slicewise",
        description="Lets many pods share the accelerators of a Kubernetes cluster.",
        epilog=_examples(*((name, example) for name, _, _, example, *_ in _COMMANDS[:6])),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="print the version")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_flags, text, *examples in _COMMANDS:
        subparser = subparsers.add_parser(
            name,
            help=text,
            description=text,
            epilog=_examples(*((name, example) for example in examples)),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        subparser.set_defaults(options={}, given=frozenset())
        add_flags(subparser)
    return parser
