"""YAML whose values still know their line, so that a mistake can be pointed at."""

from collections.abc import Callable, Sequence
from difflib import get_close_matches
from typing import TypeVar

import yaml

from protocol.errors import InputError, quoted

T = TypeVar("T")

_MAX_DEPTH = 16
_MAX_VALUES = 200_000  # As they are read. Aliases can make a small file stand for a huge one.
_MERGE = "<<"


class _Reading:
    """What all values of one text share."""

    def __init__(self, lines_before: int) -> None:
        self.lines_before = lines_before
        self.values_left = _MAX_VALUES


class Value:
    """Its methods raise InputError."""

    def __init__(self, node: yaml.Node, name: str, line: int, reading: _Reading) -> None:
        self.name = name
        """Its key, as it was written."""
        self.line = line
        self._node = node
        self._reading = reading
        reading.values_left -= 1
        if reading.values_left < 0:
            raise self.error(f"with its aliases (*name) the file has more than {_MAX_VALUES} values; use fewer")

    @property
    def is_empty(self) -> bool:
        return self._node.tag.endswith(":null") and isinstance(self._node, yaml.ScalarNode)

    @property
    def is_section(self) -> bool:
        return isinstance(self._node, yaml.MappingNode)

    def error(self, problem: str) -> InputError:
        return InputError(self.remark(problem))

    def remark(self, text: str) -> str:
        return f"line {self.line}: {text}"

    def text(self) -> str:
        if not isinstance(self._node, yaml.ScalarNode):
            raise self.error(f"{quoted(self.name)} takes a single value")
        return str(self._node.value).strip()

    def parsed(self, parse: Callable[[str], T]) -> T:
        text = self.text()
        try:
            return parse(text)
        except InputError as error:
            raise self.error(f"{self.name}: {error}") from None

    def items(self) -> list["Value"]:
        """One value by itself is a list too."""
        if not isinstance(self._node, yaml.SequenceNode):
            return [self]
        return [self._child(node, self.name, node) for node in self._node.value]

    def entries(self, depth: int = 0) -> dict[str, "Value"]:
        """By key, in lower case."""
        if self.is_empty:
            return {}
        if not self.is_section or depth > _MAX_DEPTH:
            raise self.error(f"{quoted(self.name)} takes keys with values, written like {{key: value}}")
        merged: dict[str, Value] = {}
        own: dict[str, Value] = {}
        for key, node in self._node.value:
            value = self._child(node, self._child(key, "a key", key).text(), key)
            if value.name == _MERGE:
                for source in reversed(value.items()):
                    merged |= source.entries(depth + 1)
            elif earlier := own.get(value.name.lower()):
                raise value.error(f"{quoted(value.name)} is on line {earlier.line} too; keep one")
            else:
                own[value.name.lower()] = value
        return merged | own

    def fields(self, known: Sequence[str]) -> dict[str, "Value"]:
        """By their known spelling. A key with no value is absent."""
        spellings = {name.lower(): name for name in known}
        found = {}
        for key, value in self.entries().items():
            name = spellings.get(key.replace("-", "").replace("_", ""))
            if name is None:
                raise value.error(f"there is no key {quoted(value.name)} here; {choices(key, known)}")
            if not value.is_empty:
                found[name] = value
        return found

    def _child(self, node: yaml.Node, name: str, at: yaml.Node) -> "Value":
        return Value(node, name, self._reading.lines_before + at.start_mark.line + 1, self._reading)

    def inner_document(self) -> "Value | None":
        """Of a block of text, as in a ConfigMap. Its lines are counted as the outer text's."""
        self.text()
        return read_document(self._node.value, lines_before=self.line)


def choices(given: str, known: Sequence[str]) -> str:
    spellings = {name.lower(): name for name in known}
    nearest = get_close_matches(given.lower()[:100], spellings, n=1)
    return f"did you mean {spellings[nearest[0]]}?" if nearest else f"use {', '.join(known)}"


def read_document(text: str, *, lines_before: int = 0) -> Value | None:
    """None if it holds nothing. Raises InputError."""
    plain = text.removeprefix("\N{BYTE ORDER MARK}").replace("\N{NO-BREAK SPACE}", " ").replace("\r\n", "\n")
    plain = plain.expandtabs(2)
    try:
        _check_depth(plain, lines_before)
        roots = [root for root in yaml.compose_all(plain, Loader=yaml.CSafeLoader) if root.value != ""]
    except yaml.MarkedYAMLError as error:
        line = lines_before + (error.problem_mark.line if error.problem_mark else 0) + 1
        start = error.context_mark
        begun = f", {error.context} from line {lines_before + start.line + 1}" if start else ""
        cure = "; put a pattern that starts with * in quotes" if "alias" in f"{error.context} {error.problem}" else ""
        raise InputError(f"line {line}: this is not YAML: {error.problem}{begun}{cure}") from None
    except yaml.reader.ReaderError as error:
        line = lines_before + plain.encode(errors="replace").count(b"\n", 0, error.position) + 1
        raise InputError(f"line {line}: this is not YAML: {error.reason}; save the file as UTF-8 text") from None
    reading = _Reading(lines_before)
    values = [Value(root, "the file", lines_before + root.start_mark.line + 1, reading) for root in roots]
    if len(values) > 1:
        raise values[1].error("a second document starts here; remove the --- before it")
    return values[0] if values else None


def _check_depth(text: str, lines_before: int) -> None:
    """The library's own recursion would overflow the C stack."""
    depth = 0
    for event in yaml.parse(text, Loader=yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        elif isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        if depth > _MAX_DEPTH:
            line = lines_before + (event.start_mark.line if event.start_mark else 0) + 1
            raise InputError(f"line {line}: it is nested more than {_MAX_DEPTH} levels deep")
