"""kubeconfigs, side by side with the real kubectl: both must reach the same server as the same user, or both stop."""

import asyncio
import base64
import json
import os
import shutil
import signal
import ssl
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from aiohttp import web
from kubernetes.aio.config import incluster_config

from kube._access.login import LoginTimings
from kube._access.proxy import proxy_for
from kube.api import Api, ApiError, default_namespace
from lab.errors import LabError
from lab.tools import kubernetes_tools
from protocol.errors import InputError
from tests.cluster import eventually
from tests.loopback import HOST_NAME, Certificate, Loopback, Visit
from tests.needs import cannot_run

NODES = "/api/v1/nodes"
V1 = "client.authentication.k8s.io/v1"
THIS_HOST = "0.0.0.0"  # Leads to loopback, and is not exempt from proxies as 127.0.0.1 is.


@pytest.fixture(scope="module")
def kubectl():
    try:
        return kubernetes_tools() / "kubectl"
    except LabError as error:
        cannot_run(str(error))


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("servers")
    with Loopback(folder) as loopback:
        serving = Certificate(folder, "serving", issuer=loopback.ca, hosts=["127.0.0.1", THIS_HOST, HOST_NAME])
        named = Certificate(folder, "named", issuer=loopback.ca, hosts=[HOST_NAME])
        middle = Certificate(folder, "middle", issuer=loopback.ca, is_ca=True)
        below = Certificate(folder, "below", issuer=middle, hosts=["127.0.0.1"])
        Certificate(folder, "stranger", is_ca=True)
        for name in ("alice", "bob"):
            Certificate(folder, name, issuer=loopback.ca)
        certificates = {"main": serving, "other": serving, "named": named, "below": below}
        ports = {name: loopback.api_server(name, loopback.tls(served)) for name, served in certificates.items()}
        ports |= {"plain": loopback.api_server("plain", None)}
        ports |= {kind: loopback.proxy(kind) for kind in ("http", "socks5")}
        yield SimpleNamespace(loopback=loopback, folder=folder, ports=ports)


class Desk:
    """A user's home. In all text, <main> is that server's port, and <ca.crt> that file in base64."""

    def __init__(self, servers, home, monkeypatch):
        self.loopback = servers.loopback
        self.home = home
        self.folder = shutil.copytree(servers.folder, home / ".kube")
        self._monkeypatch = monkeypatch
        self._words = {name: str(port) for name, port in servers.ports.items()}
        self._words |= {path.name: base64.b64encode(path.read_bytes()).decode() for path in self.folder.iterdir()}

    def fill(self, text):
        for name, word in self._words.items():
            text = text.replace(f"<{name}>", word)
        return text

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(self.fill(content if isinstance(content, str) else yaml.safe_dump(content)))
        path.chmod(0o700)
        return path

    def export(self, **variables):
        for name, value in variables.items():
            self._monkeypatch.setenv(name, self.fill(str(value)))

    def plugin(self, *statuses, first=""):
        """Gives the statuses in turn, and then the last one again. Notes each run in the file `runs`."""
        for number, status in enumerate(statuses, 1):
            self.write(f"answer{number}", json.dumps({"apiVersion": V1, "kind": "ExecCredential", "status": status}))
        script = f"""#!/bin/sh
            cd {self.folder}; echo $KUBERNETES_EXEC_INFO >> runs; {first}
            cat answer$(wc -l < runs) 2>/dev/null || cat answer{len(statuses)}"""
        self.write("bin/login", script)

    def hide_kubectl(self):
        for name in ("cat", "wc", "false"):
            (self.home / name).symlink_to(shutil.which(name))
        self.export(PATH=self.home)

    def runs(self):
        return [json.loads(line) for line in (self.folder / "runs").read_text().splitlines()]

    def key_pair(self, name):
        files = {"clientCertificateData": f"{name}.crt", "clientKeyData": f"{name}.key"}
        return {field: (self.folder / file).read_text() for field, file in files.items()}


@pytest.fixture
def desk(servers, kubectl, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("KUBE", "POD_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{kubectl.parent}:{os.defpath}")
    monkeypatch.chdir(tmp_path)
    servers.loopback.visits.clear()
    servers.loopback.accepts = lambda visit: True
    servers.loopback.crowd = None
    return Desk(servers, tmp_path, monkeypatch)


def config(name="c", *, cluster=None, user=None, context=None, **top):
    cluster = {"server": "https://127.0.0.1:<main>", "certificate-authority": "ca.crt", **(cluster or {})}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"token": "t"} if user is None else user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, **(context or {})}}],
        "current-context": name,
        **top,
    }


def other(name="prod", **top):
    return config(name, cluster={"server": "https://127.0.0.1:<other>"}, user={"token": "other"}, **top)


def with_plugin(**fields):
    return {"exec": {"apiVersion": V1, "command": "./bin/login", "interactiveMode": "Never", **fields}}


def oidc(expires, **settings):
    claims = json.dumps({"exp": int(expires), "name": "???>>>???~~~"}).encode()
    token = f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"
    settings = {"client-id": "c", "idp-issuer-url": "https://127.0.0.1:1", "id-token": token, **settings}
    return {"auth-provider": {"name": "oidc", "config": settings}}, token


def connected(work, **options):
    async def run():
        async with Api.connect(None, **options) as api:
            return await work(api)

    return asyncio.run(run())


def ask(api):
    return api.get(NODES, dict)


def run_kubectl(kubectl, *words):
    return subprocess.run([kubectl, *words], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)


@pytest.fixture
def both_visit(desk, kubectl):
    def visit(context=None):
        done = run_kubectl(kubectl, "get", f"--raw={NODES}", *([f"--context={context}"] if context else []))
        assert done.returncode == 0, done.stderr
        connected(ask, context=context)
        theirs, ours = desk.loopback.visits
        assert ours == theirs
        return ours

    return visit


@pytest.fixture
def both_stop(desk, kubectl, capfd):
    def stop():
        assert run_kubectl(kubectl, "get", f"--raw={NODES}").returncode != 0
        with pytest.raises((InputError, ApiError)) as caught:
            connected(ask)
        assert desk.loopback.visits == []
        return f"{capfd.readouterr().err}{caught.value}"

    return stop


ALICE = {"client-certificate": "alice.crt", "client-key": "alice.key"}
NO_CA = {"certificate-authority": None}
EVERY_KIND_OF_AS = {"as": "bob", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.io/scope": ["r", "w"]}}
AS_HEADERS = (
    ("impersonate-extra-x.io%2fscope", "r"),
    ("impersonate-extra-x.io%2fscope", "w"),
    ("impersonate-group", "a"),
    ("impersonate-group", "b"),
    ("impersonate-uid", "7"),
    ("impersonate-user", "bob"),
)
NOTES = [{"name": "tool", "extension": {"version": 1}}]

FIELDS = {
    "a CA beside the file": (config(), Visit()),
    "a CA as data": (config(cluster=NO_CA | {"certificate-authority-data": "<ca.crt>"}), Visit()),
    "a CA that is not a root": (
        config(cluster={"server": "https://127.0.0.1:<below>", "certificate-authority": "middle.crt"}),
        Visit("below"),
    ),
    "no check": (config(cluster=NO_CA | {"insecure-skip-tls-verify": True}), Visit()),
    "a server name": (
        config(cluster={"server": "https://127.0.0.1:<named>", "tls-server-name": HOST_NAME}),
        Visit("named"),
    ),
    "no compression": (config(cluster={"disable-compression": True}), Visit(compression=False)),
    "an HTTP proxy": (config(cluster={"proxy-url": "http://127.0.0.1:<http>"}), Visit(proxy="http")),
    "a SOCKS proxy, which resolves the name": (
        config(cluster={"server": f"https://{HOST_NAME}:<main>", "proxy-url": "socks5://127.0.0.1:<socks5>"}),
        Visit(proxy="socks5"),
    ),
    "plain HTTP gets no token": (
        config(cluster={"server": f"http://{THIS_HOST}:<plain>"}),
        Visit("plain", authorization=None),
    ),
    "no scheme and no user": (
        config(cluster={"server": "127.0.0.1:<plain>"}, context={"user": ""}, users=None),
        Visit("plain", authorization=None),
    ),
    "a certificate": (config(user=ALICE), Visit(authorization=None, certificate="alice")),
    "a certificate as data, and a token": (
        config(user={"client-certificate-data": "<bob.crt>", "client-key-data": "<bob.key>", "token": "t"}),
        Visit(certificate="bob"),
    ),
    "a token file with a newline": (config(user={"tokenFile": "token"}), Visit(authorization="Bearer filed")),
    "a token file goes first": (config(user={"tokenFile": "token", "token": "t"}), Visit(authorization="Bearer filed")),
    "a password": (config(user={"username": "u", "password": "p"}), Visit(authorization="Basic dTpw")),
    "a name alone": (config(user={"username": "u"}), Visit(authorization="Basic dTo=")),
    "impersonation": (config(user={"token": "t", **EVERY_KIND_OF_AS}), Visit(impersonation=AS_HEADERS)),
    "a token goes before a plugin": (config(user={"token": "t", **with_plugin(command="false")}), Visit()),
    "so does a certificate": (
        config(user=ALICE | with_plugin(command="false")),
        Visit(authorization=None, certificate="alice"),
    ),
    "blanks, and other tools' notes": (
        config(
            cluster={"certificate-authority-data": "", "proxy-url": None, "extensions": NOTES},
            user={"token": "t", "exec": None, "as-user-extra": {}, "extensions": NOTES},
            context={"extensions": NOTES},
            preferences={"colors": True},
            extensions=NOTES,
        ),
        Visit(),
    ),
}


@pytest.mark.parametrize(("content", "expected"), FIELDS.values(), ids=FIELDS)
def test_a_field_does_what_it_does_in_kubectl(desk, both_visit, content, expected):
    desk.write("token", "filed\n")
    desk.write("config", content)
    (desk.home / ".netrc").write_text("default login me password secret\n")
    assert both_visit() == expected


MISTAKES = {
    "a CA that did not sign": (config(cluster={"certificate-authority": "stranger.crt"}), "verify failed"),
    "a wrong name": (config(cluster={"server": "https://127.0.0.1:<named>"}), "not valid for"),
    "a missing CA": (config(cluster={"certificate-authority": "gone.crt"}), "gone.crt"),
    "a redacted CA": (config(cluster=NO_CA | {"certificate-authority-data": "DATA+OMITTED"}), "the certificates"),
    "two CAs": (config(cluster={"certificate-authority-data": "<ca.crt>"}), "and certificate-authority-data exclude"),
    "a CA and no check": (config(cluster={"insecure-skip-tls-verify": True}), "insecure-skip-tls-verify exclude"),
    "an unknown proxy": (config(cluster={"proxy-url": "ftp://127.0.0.1:1"}), "proxy-url has the scheme 'ftp'"),
    "a dead SOCKS proxy": (config(cluster={"proxy-url": "socks5://127.0.0.1:1"}), "kubectl cannot reach"),
    "no server": (config(cluster={"server": ""}), "server '' must begin"),
    "no key": (config(user={"client-certificate": "alice.crt"}), "client-key go together"),
    "another's key": (config(user=ALICE | {"client-key": "bob.key"}), "the certificates"),
    "a token and a password": (config(user={"token": "t", "username": "u"}), "token and username exclude"),
    "a token of two lines": (config(user={"token": "a\nb"}), "must be one line"),
    "a token that is a list": (config(user={"token": ["t"]}), "token must be a str"),
    "a missing token file": (config(user={"tokenFile": "gone"}), ".kube/gone"),
    "groups of nobody": (config(user={"token": "t", "as-groups": ["a"]}), "without impersonating a user"),
    "a removed provider": (config(user={"auth-provider": {"name": "gcp"}}), "gcp auth plugin has been removed"),
    "a missing context": (config(**{"current-context": "x"}), "no context 'x'; it has 'c'"),
    "a missing user": (config(context={"user": "x"}), "no user 'x'"),
    "a name twice": (config(users=config()["users"] * 2), "2 times"),
    "not YAML": ("clusters: [", "line 2"),
    "not a kubeconfig": ("just words", "a mapping of fields"),
    "a plugin that fails": (config(user=with_plugin(command="false")), "false failed with exit code 1"),
    "a plugin that is mute": (config(user=with_plugin(command="true")), "exec plugin failed"),
    "a missing plugin": (config(user=with_plugin(command="no-such", installHint="Ask\nAda.")), "Ask Ada."),
    "a plugin with no terminal": (config(user=with_plugin(interactiveMode="Always")), "not a terminal"),
    "a removed protocol": (config(user=with_plugin(apiVersion=f"{V1}alpha1")), "v1alpha1"),
}


@pytest.mark.parametrize(("content", "cause"), MISTAKES.values(), ids=MISTAKES)
def test_what_stops_kubectl_stops_us_and_is_named(desk, both_stop, content, cause):
    desk.write("config", content)
    assert cause in both_stop()


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (config(cluster={"insecure-skip-verify": True}), "insecure-skip-verify"),
        (config(user={"token": "t", "act-as": "bob"}), "act-as"),
        (config(user=with_plugin(timeout=3)), "timeout"),
        (config(context={"namespaces": "a"}), "namespaces"),
        (config(currentContext="c"), "currentContext"),
        (config(users=[{"name": "c", "user": None, "token": "t"}]), "token"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_field_that_we_do_not_honour_is_refused_by_name(desk, content, name):
    desk.write("config", content)
    with pytest.raises(InputError, match=name):
        connected(ask)


def test_a_server_may_have_a_path(desk):
    desk.write("config", config(cluster={"server": "https://127.0.0.1:<main>/k8s/clusters/c-1/"}))
    connected(ask)
    assert desk.loopback.visits == [Visit(path=f"/k8s/clusters/c-1{NODES}")]


@pytest.mark.parametrize(
    "spell",
    [
        pytest.param(lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"), id="BOM and CRLF"),
        pytest.param(lambda text: text.encode("utf-16"), id="PowerShell's redirection"),
        pytest.param(lambda text: json.dumps(yaml.safe_load(text), indent="\t").encode(), id="JSON with tabs"),
        pytest.param(lambda text: f"---\n{text}---\n".replace("'", "").encode(), id="markers, and a bare date"),
    ],
)
def test_an_ordinary_spelling_is_read(desk, both_visit, spell):
    path = desk.write("config", config("2026-01-02"))
    path.write_bytes(spell(path.read_text()))
    assert both_visit() == Visit()


LISTS = {
    "the first current context wins": ([config(), other()], Visit()),
    "a later blank changes nothing": ([config(), other(**{"current-context": ""})], Visit()),
    "an earlier blank is passed over": ([other(**{"current-context": ""}), config()], Visit()),
    "empty files": (["", config(), "# nothing\n"], Visit()),
    "the first entry of a name wins whole": ([config(), config(user={"token": "x", "as": "bob"})], Visit()),
    "entries come from all files": (
        [config(context={"cluster": "prod"}), other()],
        Visit("other"),
    ),
    "an unused entry may be anything": ([config(), config("old", user={"auth-provider": {"name": "gcp"}})], Visit()),
}


@pytest.mark.parametrize(("contents", "expected"), LISTS.values(), ids=LISTS)
def test_files_are_merged_as_by_kubectl(desk, both_visit, contents, expected):
    paths = [desk.write(f"file{number}", content) for number, content in enumerate(contents)]
    desk.export(KUBECONFIG=":".join(["gone", "", *map(str, paths)]))
    assert both_visit() == expected


def test_each_path_starts_at_the_file_that_names_it(desk, both_visit):
    desk.write("a", config(users=[]))
    desk.write("deep/b", config(user={"tokenFile": "token"}))
    desk.write("deep/token", "deep")
    desk.export(KUBECONFIG=".kube/a:.kube/deep/b")
    assert both_visit() == Visit(authorization="Bearer deep")


def test_a_context_picks_the_server_the_user_and_the_namespace(desk, both_visit):
    desk.export(KUBECONFIG=f"{desk.write('a', config())}:{desk.write('b', other(context={'namespace': 'team'}))}")
    assert both_visit("prod") == Visit("other", authorization="Bearer other")
    assert (default_namespace(None), default_namespace(None, context="prod")) == ("default", "team")


@pytest.mark.parametrize("has_kubectl", [True, False], ids=["shown through kubectl", "hidden without it"])
def test_a_command_takes_a_context_and_runs_its_plugin(desk, has_kubectl):
    desk.plugin({"token": "issued"}, first="echo 'Open the link' >&2")
    desk.export(KUBECONFIG=f"{desk.write('a', other())}:{desk.write('b', config(user=with_plugin()))}")
    if not has_kubectl:
        desk.hide_kubectl()
    done = subprocess.run([sys.executable, "-m", "slicewise", "top", "--json", "--context=c"], capture_output=True)
    assert (done.returncode, b"Open the link" in done.stderr) == (0, has_kubectl)
    assert {(visit.server, visit.authorization) for visit in desk.loopback.visits} == {("main", "Bearer issued")}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (config(user={"token": "t", "as": "bob"}), "only kubectl honours as; put kubectl on the PATH"),
        (config(cluster={"proxy-url": "socks5://127.0.0.1:<socks5>"}), "only kubectl honours a socks5 proxy-url"),
        (config(user=with_plugin(provideClusterInfo=True)), "only kubectl honours provideClusterInfo"),
        (config(user=with_plugin(command="false")), "exec plugin 'false' failed"),
        (config(user=with_plugin(command="no-such", installHint="Ask Ada.")), "Ask Ada."),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_without_kubectl_what_only_it_honours_is_refused_and_a_failed_login_stops_us(desk, content, cause):
    desk.write("config", content)
    desk.hide_kubectl()
    with pytest.raises(InputError, match=cause):
        connected(ask)
    assert desk.loopback.visits == []


def test_kubectl_s_socket_is_private_and_goes_even_when_we_are_killed(desk):
    desk.write("config", config(user={"token": "t", "as": "bob"}))
    program = """if True:
        import asyncio
        from kube.api import Api
        async def main():
            async with Api.connect(None) as api:
                print(api._connection._login.kubectl_socket, flush=True)
                await asyncio.sleep(60)
        asyncio.run(main())"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as command:
        folder = Path(command.stdout.readline().decode().strip()).parent
        assert folder.stat().st_mode & 0o777 == 0o700
        command.send_signal(signal.SIGKILL)
        command.communicate(timeout=30)  # kubectl holds the pipe for errors open for as long as it lives.
    eventually(lambda: not folder.exists())


@pytest.mark.parametrize(
    ("host", "variables", "proxy"),
    [
        (HOST_NAME, {"HTTPS_PROXY": "http://127.0.0.1:<http>"}, "http"),
        (HOST_NAME, {"https_proxy": "127.0.0.1:<http>", "NO_PROXY": "luster.test,.cluster.test"}, "http"),
        (HOST_NAME, {"HTTPS_PROXY": "socks5://127.0.0.1:<socks5>", "https_proxy": "127.0.0.1:<http>"}, "socks5"),
        ("127.0.0.1", {"HTTPS_PROXY": "127.0.0.1:<http>"}, None),
        (THIS_HOST, {"HTTPS_PROXY": "127.0.0.1:<http>", "NO_PROXY": "10.0.0.0/8, 0.0.0.0/24"}, None),
        (THIS_HOST, {"HTTPS_PROXY": "127.0.0.1:<http>", "no_proxy": f"{THIS_HOST}:<main>"}, None),
        (THIS_HOST, {"HTTPS_PROXY": "127.0.0.1:<http>", "NO_PROXY": f"10.0.0.0/8,{THIS_HOST}:1"}, "http"),
        (THIS_HOST, {"HTTP_PROXY": "127.0.0.1:<http>", "ALL_PROXY": "127.0.0.1:<http>"}, None),
    ],
)
def test_the_environment_picks_the_proxy_that_kubectl_takes(desk, both_visit, host, variables, proxy):
    desk.write("config", config(cluster={"server": f"https://{host}:<main>"}))
    desk.export(**variables)
    assert both_visit() == Visit(proxy=proxy)


@pytest.mark.parametrize(
    ("host", "exception", "is_direct"),
    [
        ("api.corp.test", "*", True),
        ("api.corp.test", "CORP.test", True),
        ("api.corp.test", ".corp.test", True),
        ("api.corp.test", "*.corp.test", True),
        ("api.corp.test", "corp.test:443", True),
        ("api.corp.test", "corp.test:6443", False),
        ("corp.test", "*.corp.test", False),
        ("[fd00::443]", "fd00::/8", True),
        ("[fd00::443]", "fd00::443", True),
        ("[fd00::443]", "[fd00::443]:443", True),
        ("10.96.0.1", "0.1", False),
        ("localhost", "", True),
        ("[::1]", "", True),
    ],
)
def test_no_proxy(host, exception, is_direct):
    proxy = proxy_for(f"https://{host}", "", {"HTTPS_PROXY": "http://p.test", "NO_PROXY": exception})
    assert proxy == (None if is_direct else "http://p.test")


def test_a_plugin_gets_what_kubectl_gives_it_and_may_return_both_credentials(desk, both_visit):
    desk.plugin({"token": "issued", **desk.key_pair("bob")}, first='echo "$1|$TEAM|$OLDPWD" >> given')
    cluster = {"tls-server-name": HOST_NAME, "extensions": [{"name": f"{V1[:-2]}exec", "extension": {"aud": "a"}}]}
    user = with_plugin(provideClusterInfo=True, args=["two words"], env=[{"name": "TEAM", "value": "ml"}])
    desk.write("config", config(cluster=cluster, user=user))
    assert both_visit() == Visit(authorization="Bearer issued", certificate="bob")
    theirs, ours = desk.runs()
    assert (ours, ours["spec"]["cluster"]["config"]) == (theirs, {"aud": "a"})
    assert (desk.folder / "given").read_text() == f"two words|ml|{desk.home}\n" * 2


def test_a_plugin_can_ask_the_user_at_a_terminal(desk):
    desk.plugin({"token": "t"}, first="read code; echo $code > typed")
    desk.write("config", config(user=with_plugin(interactiveMode="IfAvailable")))
    keyboard, terminal = os.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal, "rb") as stdin:
        keys.write(b"123456\n")
        subprocess.run([sys.executable, "-m", "slicewise", "top", "--json"], stdin=stdin, check=True, timeout=60)
    assert ((desk.folder / "typed").read_text(), desk.runs()[0]["spec"]) == ("123456\n", {"interactive": True})


def test_a_plugin_gets_empty_arguments_and_variables(desk, both_visit):
    desk.plugin({"token": "t"}, first='echo "$#|${TEAM-unset}" >> given')
    desk.export(TEAM="inherited")
    desk.write("config", config(user=with_plugin(args=[""], env=[{"name": "TEAM", "value": ""}])))
    assert both_visit() == Visit()
    assert (desk.folder / "given").read_text() == "1|\n" * 2


@pytest.mark.parametrize(
    ("status", "version", "cause"),
    [
        ({}, V1, "didn't return a token"),
        ({"clientKeyData": "k"}, V1, "only certificate or key"),
        ({"token": "t"}, f"{V1}beta1", "returned version"),
    ],
)
def test_a_plugin_with_a_useless_answer_stops_us(desk, both_stop, status, version, cause):
    desk.plugin(status)
    desk.write("config", config(user=with_plugin(apiVersion=version)))
    assert cause in both_stop()


@pytest.mark.parametrize("has_kubectl", [True, False], ids=["through kubectl", "without it a slow one is announced"])
def test_five_refusals_at_once_lead_to_one_login_with_its_new_certificate(desk, caplog, has_kubectl):
    desk.plugin(desk.key_pair("alice"), desk.key_pair("bob"))
    desk.write("config", config(user=with_plugin()))
    if not has_kubectl:
        desk.hide_kubectl()
    desk.loopback.accepts = lambda visit: visit.certificate == "bob"
    desk.loopback.crowd = asyncio.Barrier(5)
    connected(lambda api: asyncio.gather(*(ask(api) for _ in range(5))), timings=LoginTimings(quiet_login_s=0))
    assert len(desk.runs()) == 2
    assert sorted(visit.certificate for visit in desk.loopback.visits) == ["alice"] * 5 + ["bob"] * 5
    assert ("put kubectl on the PATH" in caplog.text) == (not has_kubectl)


def test_a_token_is_renewed_before_it_is_refused_and_no_sooner(desk):
    desk.plugin(
        {"token": "old", "expirationTimestamp": "2020-01-01T00:00:00Z"},
        {"token": "new", "expirationTimestamp": "2120-01-01T00:00:00.123456789+02:00"},
    )
    desk.write("config", config(user=with_plugin()))

    async def work(api):
        await asyncio.gather(ask(api), ask(api))
        await ask(api)

    connected(work)
    assert (len(desk.runs()), desk.loopback.visits) == (2, [Visit(authorization="Bearer new")] * 3)


def test_nothing_is_sent_between_a_failed_login_and_the_next_good_one(desk):
    desk.plugin({"token": "old", "expirationTimestamp": "2020-01-01T00:00:00Z"}, {}, {}, {}, {"token": "new"})
    desk.write("config", config(user=with_plugin()))

    async def work(api):
        for _ in range(2):
            with pytest.raises(ApiError, match="didn't return a token"):
                await ask(api)
        await ask(api)

    connected(work)
    assert desk.loopback.visits == [Visit(authorization="Bearer new")]


@pytest.mark.parametrize(
    ("later", "token"),
    [
        pytest.param(config(user={"token": "new"}), "new", id="a new token is taken"),
        pytest.param(config(user={"token": "new"}, **{"current-context": "prod"}), "new", id="use-context is not"),
        pytest.param(other("c"), "t", id="nor another cluster under the same name"),
        pytest.param("clusters: [", "t", id="nor half a file"),
    ],
)
def test_a_running_command_renews_only_its_credentials(desk, later, token):
    desk.export(KUBECONFIG=f"{desk.write('a', config())}:{desk.write('b', other())}")

    async def work(api):
        desk.write("a", later)
        desk.loopback.accepts = lambda visit: False
        with pytest.raises(ApiError, match="401"):
            await ask(api)
        desk.loopback.accepts = lambda visit: True
        await ask(api)

    connected(work)
    assert {visit.server for visit in desk.loopback.visits} == {"main"}
    assert desk.loopback.visits[-1].authorization == f"Bearer {token}"


def test_an_oidc_token_may_hold_any_letter(desk, both_visit):
    user, token = oidc(time.time() + 120)
    assert {"-", "_"} <= set(token)
    desk.write("config", config(user=user))
    assert both_visit() == Visit(authorization=f"Bearer {token}")


def test_kubectl_renews_an_oidc_token_and_without_it_the_field_is_named(desk, kubectl):
    _, new_token = oidc(time.time() + 3600)

    async def issue(request):
        tokens = {"access_token": "a", "id_token": new_token, "refresh_token": "second"}
        return web.json_response({"token_endpoint": f"{request.url.origin()}/token", **tokens})

    issuer = f"http://127.0.0.1:{desk.loopback.serve(issue, None)}"
    path = desk.write("config", config(user=oidc(1, **{"idp-issuer-url": issuer, "refresh-token": "first"})[0]))
    desk.export(PATH=desk.home)
    with pytest.raises(InputError, match="only kubectl honours auth-provider"):
        connected(ask)
    desk.export(PATH=kubectl.parent)
    connected(ask)
    assert desk.loopback.visits[-1] == Visit(authorization=f"Bearer {new_token}")
    assert "refresh-token: second" in path.read_text()


@pytest.fixture
def in_a_pod(desk, monkeypatch):
    desk.write("token", "t")
    desk.export(KUBERNETES_SERVICE_HOST="127.0.0.1", KUBERNETES_SERVICE_PORT="<main>")
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(desk.folder / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(desk.folder / "ca.crt"))


@pytest.mark.usefixtures("in_a_pod")
def test_a_pod_follows_its_token_and_knows_its_namespace(desk):
    desk.write("namespace", "team\n")

    async def work(api):
        desk.write("token", "rotated")
        await ask(api)

    connected(work, timings=LoginTimings(reread_s=0))
    assert (desk.loopback.visits, default_namespace(None)) == ([Visit(authorization="bearer rotated")], "team")
    with pytest.raises(InputError, match="no kubeconfig to have context 'prod'"):
        connected(ask, context="prod")


@pytest.mark.usefixtures("in_a_pod")
def test_a_pod_follows_a_change_of_ca(desk):
    new_ca = (desk.folder / "ca.crt").read_text()
    shutil.copy(desk.folder / "stranger.crt", desk.folder / "ca.crt")

    async def work(api):
        with pytest.raises(ApiError, match="verify failed"):
            await ask(api)
        desk.write("ca.crt", new_ca)
        await ask(api)

    connected(work)
    assert len(desk.loopback.visits) == 1


def test_an_old_ca_passes_under_the_strict_defaults_of_python_3_13(desk, monkeypatch):
    create = ssl.create_default_context

    def create_strict(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict)
    desk.write("config", config())
    connected(ask)
    assert desk.loopback.visits == [Visit()]
