"""The YAML of config files. Numbers stay text, since YAML's own surprise: it reads 010 as 8, and 1:30 as 90."""

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scanner import Scanner

from vendors.common._documents import check_aliases, section_of

_VERSION = (1, 1)  # That of HAMi's and Kubernetes' parsers, in which `yes` is true.
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class _Resolver(VersionedResolver):
    @property
    def processing_version(self) -> tuple[int, int]:
        """`YAML.version` would last only until the first `---`."""
        return _VERSION


class _Scanner(Scanner):
    def scan_plain(self) -> Any:
        """In `{index:[0]}` the colon ends the key, as YAML has it. The library takes it for a part of the key."""
        token = super().scan_plain()
        if self.flow_level and token.value.endswith(":") and self.reader.peek() in ",[]{}":
            token.value = token.value.removesuffix(":").rstrip()
            self.reader.pointer -= 1
            self.reader.column -= 1
        return token

    def scan_yaml_directive_value(self, start_mark: Any) -> tuple[int, int]:
        super().scan_yaml_directive_value(start_mark)
        return _VERSION  # The library asserts that it knows the declared one.


class _Constructor(SafeConstructor):
    yaml_constructors: dict[Any, Any] = {}  # noqa: RUF012 - No tag has a type of its own.

    def construct_document(self, node: Any) -> Any:
        check_aliases(node)
        return super().construct_document(node)

    def construct_scalar(self, node: Any) -> object:
        if node.tag.endswith(":null"):
            return None
        if node.tag.endswith(":bool"):
            return _BOOLEANS.get(node.value.lower(), node.value)  # `y` and `n` may be names.
        return node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[str, object]:
        self.flatten_mapping(node)  # It puts what `<<` brings in before the mapping's own pairs.
        pairs = self.construct_pairs(node)
        merged_count = len(node.merge or ())
        return section_of(pairs[merged_count:], merged=pairs[:merged_count])


def load_yaml(text: str, *, max_depth: int) -> object:
    """Raises ValueError, and RecursionError if it is nested too deeply."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver = _Resolver
    yaml.Scanner = _Scanner
    yaml.Constructor = _Constructor
    yaml.max_depth = max_depth
    yaml.composer.warn_double_anchors = False  # YAML allows them: the latest counts.
    # The library refuses a line of spaces at the top of a `|` block, and indentation after a Unicode line separator.
    lines = [line if line.strip() else "" for line in text.splitlines()]
    try:
        return yaml.load("\n".join(lines))
    except MaxDepthExceededError:
        raise RecursionError from None
    except YAMLError as error:
        raise ValueError(str(error)) from None
