"""How the lab finds its programs and its ports."""

import socket

import pytest

from lab.errors import LabError
from lab.processes import free_ports, run
from lab.tools import KUBERNETES_PROGRAMS, cached_folder, helm_program, kubernetes_tools


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Its programs print their names."""
    (made := tmp_path / "my programs").mkdir()
    for name in KUBERNETES_PROGRAMS:
        add_program(made, name)
    monkeypatch.setenv("SLICEWISE_KUBERNETES", "my programs/")
    monkeypatch.chdir(tmp_path)
    return made


def add_program(folder, name):
    (folder / name).write_text(f"#!/bin/sh\necho own {name}\n")
    (folder / name).chmod(0o755)


def test_a_folder_gives_kubernetes_and_its_etcd_if_it_has_one(folder):
    assert run([kubernetes_tools() / "kubelet"]) == "own kubelet\n"
    assert "etcd Version: 3.4" in run([kubernetes_tools() / "etcd", "--version"])
    add_program(folder, "etcd")
    assert run([kubernetes_tools() / "etcd"]) == "own etcd\n"


def test_a_folder_that_lacks_programs_is_refused_with_their_names(folder):
    (folder / "kubectl").unlink()
    (folder / "kubelet").chmod(0o644)
    with pytest.raises(LabError, match=r"has no executable kubelet, kubectl; .*make kubernetes"):
        kubernetes_tools()


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("SLICEWISE_KUBERNETES", "1.37", "neither a folder nor a version"),
        ("SLICEWISE_KUBERNETES", "/no/such/folder", "neither a folder nor a version"),
        ("SLICEWISE_HELM", "latest", "set it to 3, 4 or a version"),
    ],
)
def test_a_bad_choice_is_refused(monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(LabError, match=message):
        kubernetes_tools()


@pytest.mark.parametrize(("choice", "version"), [("", "v4."), ("3", "v3."), (" v4.2.0 ", "v4.2.0")])
def test_the_variable_picks_helm(monkeypatch, choice, version):
    monkeypatch.setenv("SLICEWISE_HELM", choice)
    assert run([helm_program(), "version", "--short"]).startswith(version)


def test_a_fetch_that_failed_starts_over_and_one_that_worked_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def fail(folder):
        (folder / "half").touch()
        raise LabError("no network")

    with pytest.raises(LabError):
        cached_folder("kind", 1, fail)
    cached_folder("kind", 1, lambda folder: (folder / "whole").touch())
    assert [path.name for path in cached_folder("kind", 1, fail).glob("[!.]*")] == ["whole"]


def test_a_free_port_is_kept_from_others_and_open_to_a_server():
    [port] = free_ports(1)
    with socket.socket() as other, pytest.raises(OSError, match="in use"):
        other.bind(("127.0.0.1", port))
    socket.create_server(("127.0.0.1", port)).close()
