"""The `slicewise` command. A subcommand's libraries are imported only when it runs."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from typing import NoReturn

from protocol.errors import InputError
from slicewise import commands

_EXAMPLES = """examples:
  slicewise demo                      try it on a local cluster with emulated cards
  slicewise demo --keep -f pods.yaml  apply your own manifests, and leave the cluster up
  slicewise top                       free room on each card, and who holds the rest
  slicewise scheduler --kubeconfig F --http_bind 127.0.0.1:8080
  slicewise device-plugin --kubeconfig F --node-name N --emulate 2xA100-40GB
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`\n")


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        print("slicewise", importlib.import_module("importlib.metadata").version("slicewise"))
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    try:
        status: int = importlib.import_module(f"slicewise.run_{args.command.replace('-', '_')}").run(args)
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
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="print the version")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_flags, text in (
        ("demo", commands.demo, "run a local cluster with emulated cards, and place some pods on it"),
        ("top", commands.top, "show what is free on each card, and who holds the rest"),
        ("scheduler", commands.scheduler, "serve the kube-scheduler extender and the webhook"),
        ("device-plugin", commands.device_plugin, "run the node agent"),
        ("mps-daemon", commands.mps_daemon, "keep NVIDIA's MPS daemon running for the cards in mode mps"),
    ):
        subparser = subparsers.add_parser(name, help=text, description=text, allow_abbrev=False)
        subparser.set_defaults(options={}, given=frozenset())
        add_flags(subparser)
    return parser
