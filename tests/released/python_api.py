"""The Python names that a release offers, and whether a program that uses them still runs."""

import ast
import dataclasses
import importlib
import inspect
import textwrap
from enum import Enum

PACKAGES = ("protocol", "vendors", "placement", "kube", "webhook", "scheduler", "deviceplugin", "lab", "slicewise")
_STARS = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}


def defined_names(source):
    """Those that a module's or a class's own statements bind, and not those that it imports."""
    names = []
    for statement in source.body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.append(statement.name)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            names += _targets(statement)
    return [name for name in dict.fromkeys(names) if not name.startswith("_")]


def _targets(statement):
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return [node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]


def signature_of(function):
    """Such as `async (pod, names=, *, without=)`, where `=` marks a parameter that has a default."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # A class that inherits its constructor from C.
        return "(*args)"
    words = []
    for parameter in parameters:
        is_first_keyword = parameter.kind is parameter.KEYWORD_ONLY and not any(word[0] == "*" for word in words)
        if is_first_keyword:
            words.append("*")
        default = "" if parameter.default is parameter.empty else "="
        words.append(_STARS.get(parameter.kind, "") + parameter.name + default)
    return ("async " if inspect.iscoroutinefunction(function) else "") + f"({', '.join(words)})"


def _is_written_by_us(cls):
    return cls.__module__.partition(".")[0] in PACKAGES and not cls.__module__.endswith("_pb2")


def members_of(cls):
    """The public methods, fields and attributes that the class gets from our own code."""
    members = {}
    for base in reversed(cls.__mro__):
        if not _is_written_by_us(base):
            continue
        source = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0]
        for node in ast.walk(source):
            is_set = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if is_set and ast.unparse(node.value) == "self" and not node.attr.startswith("_"):
                members[node.attr] = "value"
        for name in defined_names(source):
            member = getattr(cls, name, None)
            is_field = dataclasses.is_dataclass(cls) and name in cls.__dataclass_fields__
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            members[name] = signature_of(member) if is_method and not is_field else "value"
    return members


def describe(name, value):
    """A line for the name, and one for each member if it is a class of ours."""
    if inspect.isfunction(inspect.unwrap(value) if callable(value) else value):
        return {name: signature_of(value)}
    if not inspect.isclass(value) or not _is_written_by_us(value):
        return {name: "value"}
    lines = {name: "value" if issubclass(value, Enum) else signature_of(value)}
    if issubclass(value, tuple):
        lines[f"{name}._fields"] = " ".join(value._fields)  # Callers unpack these, so none may be added.
    return lines | {f"{name}.{member}": shape for member, shape in members_of(value).items()}


def still_serves(released, current):
    """Whether every use of what was `released` is a valid use of what is `current`."""
    if current is None or released == current:
        return current is not None
    if "(" not in released or "(" not in current:
        return released == "value"
    if released.startswith("async") != current.startswith("async"):
        return False
    (old_positional, old_keywords), (new_positional, new_keywords) = _parameters(released), _parameters(current)
    old, new = old_positional | old_keywords, new_positional | new_keywords
    keeps_order = list(new_positional)[: len(old_positional)] == list(old_positional)
    keeps_all = old.keys() <= new.keys()
    demands_no_more = all(is_optional or old.get(name) is False for name, is_optional in new.items())
    return keeps_order and keeps_all and demands_no_more


def _parameters(signature):
    """The positional ones and the others, each with whether it is optional."""
    positional, keywords = {}, {}
    group = positional
    for word in filter(None, signature.removeprefix("async ").strip("()").split(", ")):
        if word.startswith("*"):
            group = keywords
        if word != "*":
            group[word.rstrip("=")] = word.endswith("=") or word.startswith("*")
    return positional, keywords


def describe_module(module_name):
    """The names that its `__all__` lists, or else those that it defines."""
    module = importlib.import_module(module_name)
    names = getattr(module, "__all__", None) or defined_names(ast.parse(inspect.getsource(module)))
    lines = {}
    for name in names:
        lines |= describe(name, getattr(module, name))
    return lines
