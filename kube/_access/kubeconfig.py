"""Picks a kubeconfig's context as kubectl does, and says which of its fields are beyond the client library.

The library would take the last file's current context, and drop the fields that it does not know.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from kube._access.proxy import proxy_for
from protocol.errors import InputError, quoted

Fields = dict[str, Any]

_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_IMPERSONATION = ("as", "as-uid", "as-groups", "as-user-extra")
_CREDENTIALS = ("token", "tokenFile", "username", "client-certificate", "client-certificate-data")
_KNOWN: Mapping[str, Mapping[type, Sequence[str]]] = {  # All of client-go's, by their type.
    "file": {
        str: ("apiVersion", "kind", "current-context"),
        list: ("clusters", "users", "contexts"),
        object: ("preferences", "extensions"),
    },
    "context": {str: ("cluster", "user", "namespace"), list: ("extensions",)},
    "cluster": {
        str: ("server", "tls-server-name", "certificate-authority", "certificate-authority-data", "proxy-url"),
        bool: ("insecure-skip-tls-verify", "disable-compression"),
        list: ("extensions",),
    },
    "user": {
        str: (*_PATHS[1:], "client-certificate-data", "client-key-data", "token", "username", "password"),
        dict: ("exec", "auth-provider"),
        object: (*_IMPERSONATION, "extensions"),
    },
    "exec": {
        str: ("apiVersion", "command", "installHint", "interactiveMode"),
        bool: ("provideClusterInfo",),
        list: ("args", "env"),
    },
}
_CLASHES = (  # kubectl refuses these. The library would choose one in silence.
    ("certificate-authority", "certificate-authority-data", "insecure-skip-tls-verify"),
    ("client-certificate", "client-certificate-data"),
    ("client-key", "client-key-data"),
    ("token", "username"),
    ("tokenFile", "username"),
)


@dataclass(frozen=True)
class Profile:
    """One context, with absolute paths."""

    context: str
    namespace: str
    cluster: Fields
    user_name: str
    user: Fields

    @property
    def server(self) -> str:
        server: str = self.cluster.get("server", "")
        return server if not server or "://" in server else f"http://{server}"

    @cached_property
    def proxy(self) -> str | None:
        """Raises InputError."""
        return proxy_for(self.server, self.cluster.get("proxy-url", ""), os.environ)

    @property
    def logs_in(self) -> bool:
        """Whether a plugin gives the credentials. As in kubectl, those in the file go first."""
        return "exec" in self.user and self.user.keys().isdisjoint(_CREDENTIALS)

    @cached_property
    def beyond_the_library(self) -> list[str]:
        """The fields that only kubectl honours. Raises InputError."""
        names = [name for name in _IMPERSONATION if name in self.user]
        if "auth-provider" in self.user:  # The library would spend the refresh token, and not save the next.
            names.append("auth-provider")
        plugin = self.user["exec"] if self.logs_in else {}
        if plugin.get("provideClusterInfo"):
            names.append("provideClusterInfo")
        if plugin.get("interactiveMode") == "Always":
            names.append("interactiveMode Always")
        if self.proxy and self.proxy.startswith("socks"):
            names.append("a socks5 proxy-url or HTTPS_PROXY")
        return names


class _Loader(yaml.CSafeLoader):
    """As in Go, a name that looks like a date is text."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def find_kubeconfig(given: str | None) -> list[Path]:
    """The files to read, or none for the pod's account. Raises InputError."""
    named = given or os.environ.get("KUBECONFIG")
    if not named:
        usual = Path(os.path.expanduser("~/.kube/config"))  # noqa: PTH111 (Path's raises for a user with no home)
        return [usual] if os.access(usual, os.R_OK) else []
    paths = [Path(os.path.expanduser(name)).absolute() for name in named.split(os.pathsep) if name]  # noqa: PTH111
    if found := [path for path in paths if os.access(path, os.F_OK)]:
        return found
    raise InputError(f"cannot read kubeconfig {named}; give an existing file with --kubeconfig")


def read_profile(paths: Sequence[Path], context_name: str | None) -> Profile | None:
    """The first file that sets a value wins. None if no context is named anywhere. Raises InputError."""
    files = {path: _read(path) for path in paths}
    name = context_name or next((file["current-context"] for file in files.values() if "current-context" in file), "")
    if not name:
        return None
    context = _entry(files, "context", name)
    cluster = _entry(files, "cluster", context.get("cluster", ""))
    user = _entry(files, "user", context["user"]) if "user" in context else {}
    return Profile(name, context.get("namespace", "default"), cluster, context.get("user", ""), user)


def _read(path: Path) -> Fields:
    try:
        document = next(yaml.load_all(path.read_bytes(), _Loader), None)
    except OSError as error:
        raise InputError(f"cannot read kubeconfig {path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"cannot use kubeconfig {path}: {' '.join(str(error).split())}") from None
    return _checked(document, "file", where=f"kubeconfig {path}")


def _entry(files: Mapping[Path, Fields], kind: str, name: str) -> Fields:
    known = []
    for path, file in files.items():
        entries = [entry for entry in file.get(f"{kind}s", ()) if isinstance(entry, dict)]
        known += [quoted(entry.get("name")) for entry in entries]
        if not (matches := [entry for entry in entries if entry.get("name") == name]):
            continue
        where = f"{kind} {quoted(name)} of kubeconfig {path}"
        if len(matches) > 1:
            raise InputError(f"cannot use {where}: it is there {len(matches)} times; keep one")
        if strays := matches[0].keys() - {"name", kind}:
            raise InputError(f"cannot use {where}: {quoted(min(map(str, strays)))} is not indented under `{kind}:`")
        return _beside(path.parent, _checked(matches[0].get(kind), kind, where=where))
    listed, others = os.pathsep.join(map(str, files)), ", ".join(known) or "none"
    raise InputError(f"cannot use kubeconfig {listed}: it has no {kind} {quoted(name)}; it has {others}")


def _checked(given: object, kind: str, *, where: str) -> Fields:
    if not isinstance(given, dict | None):
        raise InputError(f"cannot use {where}: it must be a mapping of fields")
    types = {name: expected for expected, names in _KNOWN[kind].items() for name in names}
    fields = {name: value for name, value in (given or {}).items() if value}  # To Go, a blank is not set.
    for name, value in fields.items():
        if name not in types:
            raise InputError(f"cannot use {where}: we do not honour {quoted(name)}; correct or remove it")
        if not isinstance(value, types[name]):
            raise InputError(f"cannot use {where}: {name} must be a {types[name].__name__}")
    for names in _CLASHES:
        if len(clashing := [name for name in names if name in fields]) > 1:
            raise InputError(f"cannot use {where}: {' and '.join(clashing)} exclude each other; keep one")
    if "exec" in fields:
        fields["exec"] = _checked(fields["exec"], "exec", where=where)
    return fields


def _beside(folder: Path, fields: Fields) -> Fields:
    """Relative paths start at the file that names them. A command without a slash is looked up in $PATH."""
    match fields:
        case {"exec": {"command": str(command)}} if os.sep in command:
            fields["exec"]["command"] = str(folder / command)
    return fields | {name: str(folder / fields[name]) for name in _PATHS if name in fields}
