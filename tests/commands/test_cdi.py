"""Our CDI specs against the standard's schema, and in a real consumer."""

import json
import os
import shutil
import stat
from functools import partial
from pathlib import Path

import jsonschema
import pytest
from referencing import Registry, Resource
from referencing.jsonschema import DRAFT7

from lab import images
from lab.processes import run
from protocol.devices import Amount, Grant
from tests.builders import as_pod, pod
from tests.driver_roots import fill_proc
from tests.needs import cannot_run
from tests.unit.deviceplugin.test_mig_node import NOBODY, Plugin
from vendors.common.claims import claim_tenant, write_claim_spec
from vendors.common.driver import Occupancy, Tenant
from vendors.nvidia.delivery.listing import Listing
from vendors.nvidia.driver import NvidiaDriver

SCHEMA = Path("/usr/share/gocode/src/github.com/container-orchestrated-devices/container-device-interface/schema")
NODES = ("nvidiactl", "nvidia4", "nvidia5")


def needs(is_there, what):
    if not is_there:
        cannot_run(f"it needs {what}; .ci/run lists the packages")


@pytest.fixture
def served(nvml_machine, tmp_path, clock, monkeypatch):
    """A slice of the first card and a share of the second, with the names that their containers are given."""
    root = tmp_path / "root"
    for folder in ("dev", "usr/lib64"):
        (root / folder).mkdir(parents=True)
    (root / "dev/nvidiactl").touch()
    (root / "usr/lib64/libcuda.so.550.54.15").write_text("the driver\n")
    places = {"cdi_folder": tmp_path / "cdi", "driver_root": root, "dev_root": root, "mounted_root": root}
    # It reads its input, as the real hook does: an older crun fails on a hook that has left before it writes.
    (hook := tmp_path / "hook").write_text(f'#!/bin/sh\n/bin/cat >/dev/null\necho "$@" >>{tmp_path}/hook.log\n')
    hook.chmod(0o755)
    listing = Listing(("cdi-cri",), cdi_hook=str(hook), **places, **fill_proc(tmp_path / "proc"))
    nvml_machine.install("A100-40GB", "A30")
    on_our_clock = partial(NvidiaDriver, clock_ns=lambda: int(clock() * 10**9))
    monkeypatch.setattr(f"{Plugin.__module__}.NvidiaDriver", on_our_clock)
    plugin = Plugin(nvml_machine, tmp_path, clock, listing=listing, card_modes={"1": "hami-core"}, serves_claims=True)
    share = Tenant(as_pod(pod()), "main", [Grant(plugin.devices[1].id, Amount(1, 100))])
    handovers = plugin.hand_over(plugin.provide("a", ("1g.5gb", 0))), plugin.driver.hand_over(share)
    yield plugin, share, [name for each in handovers for name in each.cdi_devices]
    plugin.source.close()


def test_a_spec_lists_what_pods_hold_and_goes_with_the_last_of_them(served, tmp_path, clock):
    plugin, share, names = served

    def listed():
        specs = [json.loads(path.read_text()) for path in (tmp_path / "cdi").iterdir()]
        return [f"{spec['kind']}={device['name']}" for spec in specs for device in spec["devices"]]

    plugin.driver.supervise(NOBODY)
    assert listed() == names
    clock.now += 60
    plugin.driver.supervise(Occupancy([], None))
    assert listed() == names
    plugin.driver.supervise(Occupancy([share], frozenset({"uid-p"})))
    assert listed() == names[1:]
    plugin.driver.supervise(NOBODY)
    assert list((tmp_path / "cdi").iterdir()) == []


def test_the_specs_of_containers_and_of_claims_are_valid(served, tmp_path):
    needs(SCHEMA.exists(), "the CDI schema")
    schema, definitions = (json.loads((SCHEMA / name).read_text()) for name in ("schema.json", "defs.json"))
    registry = Registry().with_resource("defs.json", Resource.from_contents(definitions, DRAFT7))
    validator = jsonschema.Draft7Validator(schema, registry=registry)
    plugin, share, _ = served
    tenant = claim_tenant("uid-c", "default", "c", share.grants)
    write_claim_spec(tmp_path / "cdi", "uid-c", *plugin.driver.edits_for(tenant, share.grants))
    spec, other = (json.loads(path.read_text()) for path in (tmp_path / "cdi").iterdir())
    validator.validate(spec)
    validator.validate(other)
    spec["devices"][0]["containerEdits"]["deviceNodes"] = [{}]
    assert not validator.is_valid(spec)


def test_podman_injects_a_slice_and_a_card(served, tmp_path):
    needs(os.geteuid() == 0 and all(map(shutil.which, ("podman", "crun"))), "root, podman and crun")
    for name in NODES:
        (tmp_path / "root/dev" / name).unlink(missing_ok=True)
        os.mknod(tmp_path / "root/dev" / name, stat.S_IFCHR | 0o666, os.makedev(1, 3))
    run(["tar", "-x", "-f", images.busybox_image(tmp_path / "image.tar"), "-C", tmp_path, "layer.tar"])
    (tmp_path / "rootfs").mkdir()
    run(["tar", "-x", "-f", tmp_path / "layer.tar", "-C", tmp_path / "rootfs"])

    def seen_with(name):
        """In namespaces of its own, so that podman leaves nothing on the machine."""
        hidden = "/run /var/lib /dev/shm /sys/fs/cgroup"
        private = f'for path in {hidden}; do mount -t tmpfs tmpfs $path; done; cp -r "$0" /run/cdi; exec "$@"'
        podman = [
            "podman",
            "--runtime=crun",
            "--storage-driver=vfs",
            "--cgroup-manager=cgroupfs",
            "--events-backend=none",
            "run",
            "--rm",
        ]
        options = [
            "--network=none",
            "--cgroups=disabled",
            "--ulimit=nofile=256:256",
            "--ulimit=nproc=256:256",
            f"--device={name}",
            "--rootfs",
            tmp_path / "rootfs",
        ]
        script = "find /dev -name 'nvidia*' -type c | sort; cat /usr/lib64/libcuda.so.5*; echo $NVIDIA_VISIBLE_DEVICES"
        unshared = ["unshare", "--mount", "--net", "sh", "-ec", private, tmp_path / "cdi"]
        return run([*unshared, *podman, *options, "sh", "-c", script]).splitlines()

    capabilities = "/dev/nvidia-caps/nvidia-cap12", "/dev/nvidia-caps/nvidia-cap13"  # The host has neither.
    of_slice, of_card = map(seen_with, served[2])
    assert set(of_slice) == {"/dev/nvidiactl", "/dev/nvidia4", *capabilities, "the driver", "void"}
    assert of_card == ["/dev/nvidia5", "/dev/nvidiactl", "the driver", "void"]
    hooks = [line.split()[0] for line in (tmp_path / "hook.log").read_text().splitlines()]
    assert hooks == ["create-symlinks", "enable-cuda-compat", "update-ldcache"] * 2
