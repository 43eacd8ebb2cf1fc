"""From the text of `queues.yaml` to its settings, or to an error that names the line."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

from protocol.errors import InputError, quoted
from protocol.queues.cards import CARD, counted_cards, in_cards
from protocol.queues.config import DEFAULT, FILE_KEY, IdleRule, Queue, QueueConfig
from protocol.queues.document import Value, choices, read_document
from protocol.text import parse_bool, parse_duration_s

MAX_BYTES = 256 * 2**10
MAX_QUEUES = 2000
MAX_POOLS = 32
MAX_LEVELS = 8

_TOP_KEYS = ("version", "pools", "queues", "halfLife", "minRuntime", "reserveAfter", "borrowersReclaim", "idleWarning")
_QUEUE_KEYS = ("guarantee", "limit", "weight", "namespaces", "managedBy", "idle")
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")
_NAME_RULE = "use up to 63 letters, digits, - _ and ., with a letter or digit at each end"
_NAMESPACE = re.compile(r"[a-z0-9*?-]{1,63}")
_NUMBER = re.compile(r"\+?([0-9]{1,9}(\.[0-9]{0,18})?|\.[0-9]{1,18})")
_LONGEST_MODEL = 100


def read_queues(text: str) -> QueueConfig:
    """The text may also be a ConfigMap that holds it. Raises InputError."""
    if len(text.encode(errors="replace")) > MAX_BYTES:
        raise InputError(f"is larger than the limit of {MAX_BYTES // 2**10} KiB; use patterns for namespaces")
    root = read_document(text)
    if root and root.is_section and "kind" in root.entries():
        root = _from_config_map(root)
    top = root.fields(_TOP_KEYS) if root else {}
    if "version" in top and top["version"].text() != "1":
        raise top["version"].error("this release reads only version 1; upgrade Slicewise")

    config = QueueConfig(_read_pools(top["pools"]) if "pools" in top else {})
    if root is None:
        return replace(config, warnings=["line 1: it is empty, so no queue has a guarantee or a limit"])
    if "queues" in top:
        tree = _Tree(top["queues"], config.pool_names)
        config = replace(config, queues=tree.queues, warnings=list(tree.warnings()))
    if "halfLife" in top:
        config = replace(config, half_life_s=top["halfLife"].parsed(parse_duration_s))
    if "minRuntime" in top:
        config = replace(config, min_runtime_s=top["minRuntime"].parsed(parse_duration_s))
    if "reserveAfter" in top:
        config = replace(config, reserve_after_s=top["reserveAfter"].parsed(_duration_or_never))
    if "borrowersReclaim" in top:
        config = replace(config, borrowers_reclaim=top["borrowersReclaim"].parsed(_is_yes))
    if "idleWarning" in top:
        config = replace(config, idle_warning_s=top["idleWarning"].parsed(parse_duration_s))
    return config


def _from_config_map(root: Value) -> Value | None:
    entries = root.entries()
    inner = entries["data"].entries().get(FILE_KEY) if "data" in entries else None
    if inner is None:
        raise entries["kind"].error(f"a ConfigMap of queues needs the key {FILE_KEY} under data")
    return inner.inner_document()


def _read_pools(section: Value) -> dict[str, tuple[str, ...]]:
    pools = {}
    for key, value in section.entries().items():
        if not _NAME.fullmatch(value.name):
            raise value.error(f"{quoted(value.name)} cannot be the name of a pool; {_NAME_RULE}")
        models = value.fields(["models"]).get("models")
        patterns = tuple(_split(models, ",")) if models else ()
        if not patterns and key != DEFAULT:
            raise value.error(f'pool {value.name} lists no models; write it like {{models: ["*H100*"]}}')
        if any(len(pattern) > _LONGEST_MODEL for pattern in patterns):
            raise value.error(f"a model of pool {value.name} is longer than {_LONGEST_MODEL} characters")
        pools[DEFAULT if key == DEFAULT else value.name] = patterns
        if len(pools) > MAX_POOLS:
            raise value.error(f"there are more than {MAX_POOLS} pools; join some")
    return pools


class _Tree:
    """Raises InputError."""

    def __init__(self, section: Value, pools: Sequence[str]) -> None:
        self.queues: dict[str, Queue] = {}
        self._pools = {name.lower(): name for name in pools}
        self._written: dict[str, Value] = {}
        self._with_idle_rule: set[str] = set()
        self._spellings = {DEFAULT: DEFAULT}
        for value in section.entries().values():
            self._add(value)
        self.queues.setdefault(DEFAULT, Queue(DEFAULT))
        self._children: dict[str, list[str]] = {}
        for queue in self.queues.values():
            self._children.setdefault(queue.parent, []).append(queue.name)
        for name in reversed(list(self.queues)):
            self._check(name)
        for name, queue in list(self.queues.items()):
            if queue.parent and self.queues[queue.parent].is_kueues:
                self.queues[name] = replace(queue, is_kueues=True)
            if queue.parent and name not in self._with_idle_rule:
                self.queues[name] = replace(self.queues[name], idle=self.queues[queue.parent].idle)

    def warnings(self) -> Iterator[str]:
        for name, value in self._written.items():
            queue = self.queues[name]
            if name not in self._children and name != DEFAULT and not queue.namespaces:
                yield value.remark(f"queue {name} lists no namespaces, so no pod can join it")
            if queue.is_kueues and any(queue.guarantee.values()):
                yield value.remark(f"queue {name} is managed by Kueue, so nothing is reclaimed for its guarantee")

    def _add(self, value: Value) -> None:
        parts = [part.strip() for part in value.name.split("/")]
        if not all(map(_NAME.fullmatch, parts)):
            raise value.error(f"{quoted(value.name)} cannot be the name of a queue; between slashes, {_NAME_RULE}")
        if len(parts) > MAX_LEVELS:
            raise value.error(f"a queue may have at most {MAX_LEVELS} levels")
        if parts[0].lower() == DEFAULT and len(parts) > 1:
            raise value.error("queue default holds the pods of all other namespaces, so it can have no children")
        name = ""
        for part in parts:
            path = f"{name}/{part}" if name else part
            name = self._spellings.setdefault(path.lower(), path)
            self.queues.setdefault(name, Queue(name))
        if name in self._written:
            raise value.error(f"queue {name} is on line {self._written[name].line} too; keep one")
        if len(self.queues) > MAX_QUEUES:
            raise value.error(f"there are more than {MAX_QUEUES} queues; join some")
        self._written[name] = value
        self.queues[name] = self._read_queue(name, value.fields(_QUEUE_KEYS))

    def _read_queue(self, name: str, fields: Mapping[str, Value]) -> Queue:
        if "idle" in fields:
            self._with_idle_rule.add(name)
        return Queue(
            name,
            guarantee=self._amounts(fields["guarantee"]) if "guarantee" in fields else {},
            limit=self._amounts(fields["limit"]) if "limit" in fields else {},
            weight=float(fields["weight"].parsed(_number)) if "weight" in fields else 1.0,
            namespaces=_read_namespaces(fields["namespaces"]) if "namespaces" in fields else (),
            is_kueues="managedBy" in fields and fields["managedBy"].parsed(_is_kueue),
            idle=fields["idle"].parsed(_idle_rule) if "idle" in fields else IdleRule.REPORT,
        )

    def _amounts(self, value: Value) -> dict[str, int]:
        if not value.is_section and len(self._pools) == 1:
            return {DEFAULT: value.parsed(_cards)}
        if not value.is_section:
            raise value.error(f"{value.name} must say of which pool, like {{{next(iter(self._pools.values()))}: 8}}")
        amounts = {}
        for key, amount in value.entries().items():
            if key not in self._pools:
                advice = choices(key, list(self._pools.values()))
                raise amount.error(f"there is no pool {quoted(amount.name)} under pools; {advice}")
            amounts[self._pools[key]] = amount.parsed(_cards)
        return amounts

    def _check(self, name: str) -> None:
        """After its children. A parent that gives no guarantee has the sum of theirs."""
        queue, value = self.queues[name], self._written.get(name)
        of_children: Counter[str] = Counter()
        for child in self._children.get(name, ()):
            of_children.update(self.queues[child].guarantee)
        if not queue.guarantee:
            queue = self.queues[name] = replace(queue, guarantee=dict(of_children))
        if value is None:
            return
        fields = value.fields(_QUEUE_KEYS)
        if queue.namespaces and name in self._children:
            problem = f"queue {name} has children, and only leaves hold pods; move its namespaces to one of those"
            raise fields["namespaces"].error(problem)
        for pool, amount in of_children.items():
            if amount > (own := queue.guarantee.get(pool, 0)):
                figures = f"{counted_cards(amount)} of pool {pool}, and it has {in_cards(own)}"
                raise fields["guarantee"].error(f"the children of {name} are guaranteed {figures}; raise that")
        for pool, limit in queue.limit.items():
            if limit < (own := queue.guarantee.get(pool, 0)):
                figures = f"{counted_cards(own)} of pool {pool}, but limited to {in_cards(limit)}"
                raise fields["limit"].error(f"queue {name} is guaranteed {figures}; raise the limit")


def _read_namespaces(value: Value) -> tuple[str, ...]:
    patterns = tuple(dict.fromkeys(pattern.lower() for pattern in _split(value, r"[,;\s]")))
    for pattern in patterns:
        if not _NAMESPACE.fullmatch(pattern):
            raise value.error(f"{quoted(pattern)} is no namespace; write a name, or a pattern like team-*")
    return patterns


def _split(value: Value, separator: str) -> Iterator[str]:
    parts = (part.strip() for item in value.items() for part in re.split(separator, item.text()))
    return filter(None, parts)


def _number(text: str) -> Decimal:
    if not _NUMBER.fullmatch(text):
        raise InputError(f"{quoted(text)} is not a number of 0 or more, such as 8 or 0.5")
    return Decimal(text)


def _cards(text: str) -> int:
    """Kubernetes writes half a card as 500m."""
    is_milli = text.endswith("m") and text[:-1].isdigit()
    return int(_number(text[:-1])) if is_milli else int(_number(text) * CARD)


def _idle_rule(text: str) -> IdleRule:
    for rule in IdleRule:
        if re.sub(r"[-_ ]", "", text.lower()) == rule.replace("-", ""):
            return rule
    raise InputError(f"{quoted(text)} is not known; {choices(text, list(IdleRule))}")


def _is_kueue(text: str) -> bool:
    if text.lower() not in ("kueue", "slicewise"):
        raise InputError(f"{quoted(text)} is not kueue or slicewise")
    return text.lower() == "kueue"


def _is_yes(text: str) -> bool:
    return parse_bool({"yes": "true", "on": "true", "no": "false", "off": "false"}.get(text.lower(), text))


def _duration_or_never(text: str) -> float:
    return math.inf if text.lower() in ("never", "off", "false") else parse_duration_s(text)
