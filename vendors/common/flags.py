"""Flags and their values, spelled as HAMi's Go programs take them. Vendors declare theirs as the commands do."""

import argparse
import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from protocol.errors import InputError, quoted
from protocol.text import comma_list, parse_bool, parse_count, parse_duration_s

T = TypeVar("T")

Flags = argparse._ActionsContainer

INERT_GROUP = "accepted for HAMi's sake, with a warning that they have no effect"

_RESOURCE = re.compile(r"(?:[a-z0-9.-]+/)?[A-Za-z0-9][\w.-]*")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Option(NamedTuple):
    flag: str
    parse: Callable[[str], object]
    text: str
    harmless: tuple[object, ...] | None = None
    """For an option without effect: the values that ask for nothing, and so need no warning."""


class Groups:
    """The headings of one command's help. The command and the vendors can all add flags under the same one."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._parser = parser
        self._groups: dict[str, Flags] = {}

    def __getitem__(self, title: str) -> Flags:
        if title not in self._groups:
            self._groups[title] = self._parser.add_argument_group(title)
        return self._groups[title]


class _Store(argparse.Action):
    def __call__(self, _: object, args: argparse.Namespace, value: object, *__: object) -> None:
        if self.dest in args.given and type(value) is tuple:  # A list flag may be repeated.
            value = (*getattr(args, self.dest), *value)
        setattr(args, self.dest, value)
        args.given |= {self.dest}


def option(
    flags: Flags,
    names: str,
    parse: Callable[[str], T],
    default: str | None,
    text: str,
    *,
    env: str = "",
    shape: str = "",
) -> str:
    """`default` is text, like a value from `env`, and goes through `parse` too. Returns the attribute's name."""

    def checked(value: str) -> T:
        try:
            return parse(value.strip())
        except InputError as error:
            other_source = f" (it can also come from ${env})" if env else ""
            raise argparse.ArgumentTypeError(f"{error}{other_source}") from None

    shapes: dict[object, str] = {parse_bool: "BOOL", parse_duration_s: "TIME", Path: "PATH", address: "HOST:PORT"}
    is_switch = parse is parse_bool
    action = flags.add_argument(
        *names.split(),
        action=_Store,
        type=checked,
        default=os.environ.get(env) or default,
        nargs="?" if is_switch else None,
        const=True if is_switch else None,
        metavar=shape or shapes.get(parse, "VALUE"),
        help=_help(text, default, env),
    )
    flags.get_default("options")[action.dest] = Option(action.option_strings[0], parse, text)
    return action.dest


def _help(text: str, default: str | None, env: str) -> str:
    notes = []
    if default:
        notes.append(f"default {default}")
    if env:
        notes.append(f"${env}")
    return f"{text} ({', '.join(notes)})" if notes else text


def inert(flags: Flags, name: str, parse: Callable[[str], object], why: str, *harmless: object, env: str = "") -> None:
    dest = option(flags, name, parse, None, why, env=env)
    flags.get_default("options")[dest] = Option(name, parse, why, harmless)


def defaults_of(add_flags: Callable[[argparse.ArgumentParser], None]) -> dict[str, object]:
    """What these flags give when none is on the command line, by attribute."""
    parser = argparse.ArgumentParser()
    parser.set_defaults(options={})
    add_flags(parser)
    defaults = vars(parser.parse_args([]))
    del defaults["options"]
    return defaults


def driver_root_flag(flags: Flags) -> None:
    """It has HAMi's name, and holds for every vendor's driver."""
    text = "the driver's root on the host"
    option(flags, "--nvidia-driver-root", Path, "/", text, env="NVIDIA_DRIVER_ROOT")


def mounted_driver_root_flag(flags: Flags) -> None:
    text = "where the driver's root is mounted, if it is"
    option(flags, "--driver-root-ctr-path", Path, "/driver-root", text, env="DRIVER_ROOT_CTR_PATH")


def some_of(*allowed: str) -> Callable[[str], tuple[str, ...]]:
    return lambda text: tuple(map(one_of(*allowed), comma_list(text) or [text]))


def one_of(*allowed: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in allowed:
            raise InputError(f"{quoted(text)} is not allowed; use one of {', '.join(allowed)}")
        return text.lower()

    return parse


def between(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        with suppress(InputError):
            number = parse_count(text)
            if least <= number <= most:
                return number
        raise InputError(f"{quoted(text)} is not a whole number from {least} to {most}")

    return parse


def scaling(text: str) -> float:
    try:
        factor = float(text)
    except ValueError:
        factor = math.nan
    if not 0.01 <= factor <= 1000:
        raise InputError(f"{quoted(text)} is not a number from 0.01 to 1000, such as 1.5")
    return factor


def address(text: str) -> Address:
    host, colon, port = text.rpartition(":")
    if not colon or not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535:
        raise InputError(f"{quoted(text)} is not HOST:PORT, such as 127.0.0.1:8080 or :9395")
    return Address(host.strip("[]"), int(port))


def resource_name(text: str) -> str:
    if not _RESOURCE.fullmatch(text):
        raise InputError(f"{quoted(text)} is not a resource name, such as nvidia.com/gpu")
    return text


def resource_name_or_blank(text: str) -> str:
    return text and resource_name(text)


def container_folder(text: str) -> str:
    """/etc/ld.so.preload has no way to quote a name."""
    if not re.fullmatch(r"/[\w./+-]*", text):
        raise InputError(f"{quoted(text)} is not an absolute path without spaces or colons, such as /usr/local")
    return text


def host_file_or_blank(text: str) -> str:
    if text and not text.startswith("/"):
        raise InputError(f"{quoted(text)} is not an absolute path, such as /usr/bin/cnmon")
    return text


def namespaces(text: str) -> tuple[str, ...]:
    return tuple(item if item == "*" else object_name(item.lower()) for item in comma_list(text))


def object_names(text: str) -> tuple[str, ...]:
    return tuple(object_name(item.lower()) for item in comma_list(text))


def choices_by_key(*allowed: str) -> Callable[[str], dict[str, str]]:
    return lambda text: {key.lower(): one_of(*allowed)(value) for key, value in labels(text).items()}


def labels(text: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in comma_list(text)]
    if not all(key.strip() and equals for key, equals, _ in pairs):
        raise InputError(f"{quoted(text)} is not of the form KEY=VALUE,KEY=VALUE")
    return {key.strip(): value.strip() for key, _, value in pairs}


def object_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,252}", text):
        raise InputError(f"{quoted(text)} is not a Kubernetes name: use lower-case letters, digits, '-' and '.'")
    return text
