"""The `slicewise` command: its flags, and its commands."""

from slicewise.cli.entry import build_parser, main

__all__ = ["build_parser", "main"]
