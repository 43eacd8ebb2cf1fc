"""Chooses the entries of a kubeconfig that kubectl would, and refuses by name what we would not honour.

The client library would take the last file's current context, and drop the fields that it does not know.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import yaml

from protocol.errors import InputError, quoted

T = TypeVar("T")

_FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class _Fields(msgspec.Struct, rename="kebab", forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """The subclasses have every field of client-go's types, so one that they refuse is misspelt or new."""


class _Variable(_Fields):
    name: str
    value: str | None = None


class Exec(_Fields, rename="camel"):
    command: str
    api_version: Literal["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"]
    args: list[str] = []
    env: list[_Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"


class AuthProvider(_Fields):
    name: str
    config: dict[str, str] = {}


class _Extension(_Fields):
    name: str = ""
    extension: Any = None


class Cluster(_Fields):
    server: str
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[_Extension] = []

    def __post_init__(self) -> None:
        if "://" not in self.server:
            self.server = f"http://{self.server}"
        _only_one(self, "certificate-authority", "certificate-authority-data")
        if self.server.startswith("https"):
            _only_one(self, "certificate-authority", "certificate-authority-data", "insecure-skip-tls-verify")


class User(_Fields):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    auth_provider: AuthProvider | None = None
    exec: Exec | None = None
    extensions: list[_Extension] = []

    def __post_init__(self) -> None:
        _only_one(self, "client-certificate", "client-certificate-data")
        _only_one(self, "client-key", "client-key-data")
        _only_one(self, "token", "username")
        _only_one(self, "tokenFile", "username")
        _only_one(self, "exec", "auth-provider")
        if self.has_certificate != bool(self.client_key or self.client_key_data):
            raise InputError("client-certificate and client-key go together; give both or neither")
        if self.password and not self.username:
            raise InputError("password needs username")
        if (self.as_uid or self.as_groups or self.as_user_extra) and not self.as_user:
            raise InputError("as-uid, as-groups and as-user-extra need the name of a user in `as`")
        if self.auth_provider and self.auth_provider.name != "oidc":
            name = quoted(self.auth_provider.name)
            raise InputError(f"auth-provider {name} is not supported, nor by kubectl; use that cloud's exec plugin")

    @property
    def has_certificate(self) -> bool:
        return bool(self.client_certificate or self.client_certificate_data)


class _Context(_Fields):
    cluster: str
    user: str = ""
    namespace: str = "default"
    extensions: list[_Extension] = []


class _File(_Fields):
    kind: Literal["Config"] = "Config"
    api_version: Literal["v1"] = msgspec.field(default="v1", name="apiVersion")
    current_context: str = ""
    clusters: list[dict[str, Any]] = []
    users: list[dict[str, Any]] = []
    contexts: list[dict[str, Any]] = []
    preferences: Any = None
    extensions: Any = None


@dataclass(frozen=True)
class Profile:
    """One context, with absolute paths."""

    context: str
    namespace: str
    cluster: Cluster
    user_name: str
    user: User


class _Loader(yaml.CSafeLoader):
    """As in Go, a name that looks like a date is text."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def find_kubeconfig(given: str | None) -> list[Path]:
    """The files to read, or none for the pod's account. Raises InputError."""
    named = given or os.environ.get("KUBECONFIG")
    if not named:
        usual = Path(os.path.expanduser("~/.kube/config"))  # noqa: PTH111 (Path's raises for a user with no home)
        return [usual] if os.access(usual, os.R_OK) else []
    names = [named] if os.access(named, os.F_OK) else filter(None, named.split(os.pathsep))
    paths = [Path(os.path.expanduser(name)).absolute() for name in names]  # noqa: PTH111
    if found := [path for path in paths if os.access(path, os.F_OK)]:
        return found
    raise InputError(f"cannot read kubeconfig {named}; give an existing file with --kubeconfig")


def read_profile(paths: Sequence[Path], context_name: str | None) -> Profile | None:
    """The first file that sets a value wins. None if no context is named anywhere. Raises InputError."""
    files = {path: _read(path) for path in paths}
    name = context_name or next((file.current_context for file in files.values() if file.current_context), "")
    if not name:
        return None
    context = _entry(files, "context", name, _Context)
    cluster = _entry(files, "cluster", context.cluster, Cluster)
    user = _entry(files, "user", context.user, User) if context.user else User()
    return Profile(name, context.namespace, cluster, context.user, user)


def _read(path: Path) -> _File:
    try:
        document = next(yaml.load_all(path.read_bytes(), _Loader), None)
    except OSError as error:
        raise InputError(f"cannot read kubeconfig {path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"cannot use kubeconfig {path}: {' '.join(str(error).split())}") from None
    return _convert(_without_blanks(document or {}), _File, where=f"kubeconfig {path}")


def _entry(files: dict[Path, _File], kind: str, name: str, record: type[T]) -> T:
    known = []
    for path, file in files.items():
        entries: list[dict[str, Any]] = getattr(file, f"{kind}s")
        known += [quoted(entry.get("name")) for entry in entries]
        matches = [entry for entry in entries if entry.get("name") == name]
        if not matches:
            continue
        where = f"{kind} {quoted(name)} of kubeconfig {path}"
        if len(matches) > 1:
            raise InputError(f"cannot use {where}: it is there {len(matches)} times; keep one")
        if strays := matches[0].keys() - {"name", kind}:
            raise InputError(f"cannot use {where}: {quoted(min(map(str, strays)))} is not indented under `{kind}:`")
        fields = _without_blanks(matches[0].get(kind) or {})
        return _convert(_beside(path.parent, fields), record, where=where)
    raise InputError(
        f"cannot use kubeconfig {os.pathsep.join(map(str, files))}: it has no {kind} {quoted(name)}; "
        f"it has {', '.join(known) or 'none'}"
    )


def _without_blanks(fields: Any) -> Any:
    """To Go, null and the empty text are a field that is not set."""
    if not isinstance(fields, dict):
        return fields
    kept = {key: value for key, value in fields.items() if value not in (None, "")}
    return {key: _without_blanks(value) for key, value in kept.items()}


def _beside(folder: Path, fields: Any) -> Any:
    """Relative paths start at the file that names them. A command without a slash is looked up in $PATH."""
    if isinstance(fields, dict):
        for key in _FILE_FIELDS:
            if isinstance(fields.get(key), str):
                fields[key] = str(folder / fields[key])
        match fields:
            case {"exec": {"command": str(command)}} if os.sep in command:
                fields["exec"]["command"] = str(folder / command)
    return fields


def _convert(fields: object, record: type[T], *, where: str) -> T:
    try:
        return msgspec.convert(fields, record)
    except msgspec.ValidationError as error:
        cure = "; we do not honour it, so correct or remove it" if "unknown field" in str(error) else ""
        raise InputError(f"cannot use {where}: {error}{cure}") from None


def _only_one(entry: _Fields, *names: str) -> None:
    given = msgspec.to_builtins(entry)
    if len(clashing := [name for name in names if name in given]) > 1:
        raise InputError(f"{' and '.join(clashing)} exclude each other; keep one")
