"""The `slicewise` command. A subcommand's libraries are imported only when it runs."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from protocol.errors import InputError
from slicewise.cli import service_flags, tool_flags
from vendors.nvidia.flags import mps_daemon_flags


class _Command(NamedTuple):
    """Its `run(args)` is in the module of its name, in `slicewise.cli.commands`."""

    name: str
    add_flags: Callable[[argparse.ArgumentParser], None]
    summary: str
    examples: list[str]
    """The flags of each."""

    @property
    def example_lines(self) -> list[str]:
        return [f"  slicewise {self.name} {flags}".rstrip() for flags in self.examples]


_COMMANDS = (
    _Command(
        "demo",
        tool_flags.demo,
        "run a local cluster with emulated cards, and place some pods on it",
        examples=["", "--keep -f pods.yaml"],
    ),
    _Command(
        "top",
        tool_flags.top,
        "show what is booked, used and free on each card, and who holds it",
        examples=["", "-n ml --watch", "--node gpu-1 --json"],
    ),
    _Command(
        "explain",
        tool_flags.explain,
        "say why a pod waits, and what would make it fit",
        examples=["train-0 -n ml", "deploy/web", "", "-f job.yaml --json"],
    ),
    _Command(
        "queue",
        tool_flags.queue,
        "show each team's guarantee, use and borrowing, and the waiting jobs in order",
        examples=["", "--json", "--check queues.yaml"],
    ),
    _Command(
        "doctor",
        tool_flags.doctor,
        "check the installation, and name the cure for what is wrong",
        examples=["", "--try-node gpu-1"],
    ),
    _Command(
        "dashboard",
        tool_flags.dashboard,
        "serve a read-only live page on loopback",
        examples=["", "--port 9000"],
    ),
    _Command(
        "resize",
        tool_flags.resize,
        "change a running pod's share",
        examples=["web-0 --gpumem 6000", "web-0 --gpucores 50 -c model"],
    ),
    _Command(
        "usage",
        tool_flags.usage,
        "show booked and used GPU-hours, and their cost",
        examples=["--since 30d", "--month last --by queue,model --price H100=4,T4=0.35 --csv"],
    ),
    _Command(
        "idle",
        tool_flags.idle,
        "list the pods that hold cards and do nothing, and the shares that could be smaller",
        examples=["--for 2h", "-n ml --json"],
    ),
    _Command(
        "defrag",
        tool_flags.defrag,
        "plan the moves that empty nodes, and have the scheduler make them",
        examples=["--empty-nodes --price 2.50", "--empty-nodes --max-moves 20 --apply", "--stop"],
    ),
    _Command(
        "cordon",
        tool_flags.cordon,
        "give a card no new pods",
        examples=["gpu-1 --card 3 --reason 'fan noise'"],
    ),
    _Command(
        "drain",
        tool_flags.drain,
        "cordon a card, evict its pods as their disruption budgets allow, and wait",
        examples=["gpu-1 --card 3 --dry-run", "gpu-1 --card 3 --reason 'ticket 4711'"],
    ),
    _Command(
        "uncordon",
        tool_flags.cordon,
        "put a card back in service",
        examples=["gpu-1 --card 3"],
    ),
    _Command(
        "migrate",
        tool_flags.migrate,
        "move a live node from NVIDIA's plugin or HAMi's to ours, or back",
        examples=["node gpu-1 --dry-run", "node gpu-1", "node gpu-1 --back"],
    ),
    _Command(
        "simulate",
        tool_flags.simulate,
        "replay a trace of pods under several policies, and compare them",
        examples=[
            "--nodes nodes.csv --pods pods.csv --seed 1 --demand 130% --plot plot.svg",
            "--from-cluster --nodes more-nodes.csv",
        ],
    ),
    _Command(
        "selftest",
        tool_flags.selftest,
        "try discovery and the limiter on this machine's GPU",
        examples=["", "--card 1 --json"],
    ),
    _Command(
        "cleanup",
        tool_flags.cleanup,
        "remove what an uninstalled Slicewise has left",
        examples=["--dry-run", "--node-name THIS_NODE"],
    ),
    _Command(
        "completion",
        tool_flags.completion,
        "print the script by which a shell completes this command",
        examples=["bash >> ~/.bashrc"],
    ),
    _Command(
        "scheduler",
        service_flags.scheduler,
        "serve the kube-scheduler extender and the webhook",
        examples=["--http_bind 127.0.0.1:8080"],
    ),
    _Command(
        "device-plugin",
        service_flags.device_plugin,
        "run the node agent",
        examples=["--node-name n1 --emulate 2xA100-40GB"],
    ),
    _Command(
        "mps-daemon",
        mps_daemon_flags,
        "keep NVIDIA's MPS daemon running for the cards in mode mps",
        examples=[""],
    ),
)
_EVERYDAY_COMMANDS = _COMMANDS[:7]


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
    parser = build_parser()
    if "_ARGCOMPLETE" in os.environ:  # A shell asks what may come next. This answers, and exits.
        importlib.import_module("argcomplete").autocomplete(parser)
    args = parser.parse_args(argv)
    module_name = args.command.replace("-", "_")
    try:
        status: int = importlib.import_module(f"slicewise.cli.commands.{module_name}").run(args)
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
        epilog=_epilog([command.example_lines[0] for command in _EVERYDAY_COMMANDS]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="print the version")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command in _COMMANDS:
        subparser = subparsers.add_parser(
            command.name,
            help=command.summary,
            description=command.summary,
            epilog=_epilog(command.example_lines),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        subparser.set_defaults(options={}, given=frozenset())
        command.add_flags(subparser)
    return parser


def _epilog(example_lines: list[str]) -> str:
    return "\n".join(["examples:", *example_lines])
