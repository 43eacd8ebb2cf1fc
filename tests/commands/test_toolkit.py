"""Our replies and CDI specs under NVIDIA's own container toolkit, set up as the GPU Operator does.

The host is a folder with the real libcuda, the fake NVML, and device nodes that stand for /dev/null.
"""

import json
import os
import shutil
import stat
from dataclasses import replace
from pathlib import Path, PurePosixPath

import pytest

from lab import images
from lab.errors import LabError
from lab.processes import run
from protocol.devices import Amount, Grant
from tests import nvidia_packages
from tests.builders import as_pod, container, pod
from tests.driver_roots import VERSION, fill, fill_proc
from tests.needs import cannot_run, program
from tests.nvidia_toolkit import old_hook, toolkit
from tests.unit.deviceplugin.test_mig_node import Plugin
from tests.unit.webhook.test_webhook import admitted
from vendors.common.driver import Handover, Tenant
from vendors.common.runtime import parse_runtime
from vendors.nvidia.delivery.listing import CDI_FILE, Listing
from vendors.nvidia.hardware.cards import Card

pytestmark = pytest.mark.matrix

CONTROLS = ["nvidia-modeset", "nvidia-uvm", "nvidia-uvm-tools", "nvidiactl"]
LIBRARIES = ("libGLX_nvidia", "libnvidia-opticalflow", "libnvidia-allocator", "libnvidia-vulkan-producer")
OTHER_FILES = (
    *(f"usr/lib64/{name}.so.{VERSION}" for name in (*LIBRARIES, "vdpau/libvdpau_nvidia")),
    *(f"usr/lib64/{name}" for name in ("libnvidia-nvvm70.so.4", "libnvidia-egl-gbm.so.1.1.2", "libunrelated.so.1")),
    "usr/lib64/xorg/modules/drivers/nvidia_drv.so",
    f"usr/lib64/xorg/modules/extensions/libglxserver_nvidia.so.{VERSION}",
    *(f"usr/bin/nvidia-{name}" for name in ("smi", "debugdump", "persistenced", "cuda-mps-control", "imex", "xconfig")),
    *(f"lib/firmware/nvidia/{VERSION}/{name}.bin" for name in ("gsp_ga10x", "ucodes_ga10x")),
    *("run/nvidia-persistenced/socket", "run/nvidia-fabricmanager/socket"),
    *("usr/share/glvnd/egl_vendor.d/10_nvidia.json", "usr/share/egl/egl_external_platform.d/15_nvidia_gbm.json"),
    *("usr/share/nvidia/nvoptix.bin", "usr/share/X11/xorg.conf.d/10-nvidia.conf", "etc/OpenCL/vendors/nvidia.icd"),
    *("usr/share/vulkan/icd.d/nvidia_icd.json", "etc/vulkan/implicit_layer.d/nvidia_layers.json"),
)
USUAL_MOUNTS = {"proc": "proc", "dev": "tmpfs"}
NODES = "find /dev -name 'nvidia*' -type c | sed 's|/dev/||' | sort"
NVML_FOR_THE_TOOLKIT = """
int nvmlDeviceIsMigDeviceHandle(void *device, unsigned *is_mig) { *is_mig = 0; return 0; }
int nvmlDeviceGetIndex(void *device, unsigned *index) { *index = 0; return 0; }
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory, fake_nvml_root):
    if os.geteuid() != 0:
        cannot_run("it needs root, to make device nodes")
    links = {
        f"usr/lib64/{name}.so{end}": f"{name}.so{target}"
        for name in ("libcuda", "libnvidia-ml")
        for end, target in ((".1", f".{VERSION}"), ("", ".1"))
    }
    root = fill(tmp_path_factory.mktemp("driver"), *OTHER_FILES, links=links)
    for path in (root / "usr/bin").iterdir():
        path.chmod(0o755)
    shutil.copy(nvidia_packages.debian_libraries() / "libcuda.so.1", root / f"usr/lib64/libcuda.so.{VERSION}")
    shutil.copy(fake_nvml_root / "usr/lib64/libnvidia-ml.so.1", root / f"usr/lib64/libnvidia-ml.so.{VERSION}")
    (root / "dev").mkdir()
    for name in (*CONTROLS, "nvidia4", "nvidia5"):
        os.mknod(root / "dev" / name, stat.S_IFCHR | 0o666, os.makedev(1, 3))
    return root


@pytest.fixture
def listing(root, tmp_path):
    return Listing(
        ("cdi-annotations", "cdi-cri"),
        cdi_folder=tmp_path / "cdi",
        cdi_hook=str(toolkit() / "nvidia-cdi-hook"),
        driver_root=root,
        dev_root=None,
        mounted_root=root,
        host_root=Path("/"),
        sysfs=tmp_path / "sys",
        **fill_proc(tmp_path / "proc"),
    )


def generate(root, *flags, env=None):
    hook = f"--nvidia-cdi-hook-path={toolkit()}/nvidia-cdi-hook"
    command = [toolkit() / "nvidia-ctk", "--quiet", "cdi", "generate", "--format=json", f"--driver-root={root}", hook]
    return run([*command, *flags], env=env)


def contents(spec):
    """All that a spec gives with its first device. A link counts by its library, under any of that one's names."""
    edits = spec["containerEdits"], spec["devices"][0]["containerEdits"]
    listed = {key: [item for part in edits for item in part.get(key, [])] for key in ("env", "deviceNodes", "mounts")}
    hooks = [hook["args"][1:] for part in edits for hook in part.get("hooks", [])]
    links = {}
    for target, _, link in (word.partition("::") for hook in hooks for word in hook if "::" in word):
        links[link] = os.path.normpath(PurePosixPath(link).parent / target).partition(".so")[0]
    return {
        *(("variable", variable.partition("=")[0]) for variable in listed["env"]),
        *(("node", node["path"], node["hostPath"]) for node in listed["deviceNodes"]),
        *(("mount", mount["containerPath"], mount["hostPath"], "ro" in mount["options"]) for mount in listed["mounts"]),
        *(("hook", hook[0]) for hook in hooks),
        *(("link", *pair) for pair in links.items()),
        *(
            ("folder", word.removeprefix("--folder="))
            for hook in hooks
            if "update-ldcache" in hook
            for word in hook[1:]
            if word != "--folder"
        ),
        *(("compat", *hook[1:]) for hook in hooks if hook[0] == "enable-cuda-compat"),
    }


def test_our_spec_has_what_the_toolkit_s_has(root, listing, nvml_machine, tmp_path):
    nvml_machine.install("A30")
    run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "more.so"], stdin=NVML_FOR_THE_TOOLKIT)
    generated = generate(root, "--mode=nvml", "--device-id=0", env={"LD_PRELOAD": f"{tmp_path}/more.so"})
    theirs = contents(json.loads(generated))
    listing.write_cdi_spec([Card("GPU-a", 0, "A30", 24576, minor=4, driver_version=VERSION)])
    ours = contents(json.loads((listing.cdi_folder / CDI_FILE).read_text()))
    assert {item for item in ours - theirs if item[0] in ("mount", "node")} == set()
    assert theirs - ours == {("hook", "apply-cuda-memory-limits")}  # The limits are ours to set.


class OperatorsNode:
    """NVIDIA's runtime edits the bundle, as for the class `nvidia`, and crun then runs it with its hooks."""

    def __init__(self, root, folder):
        self.folder = folder
        (folder / "cdi").mkdir(exist_ok=True)
        management = generate(root, "--mode=management", "--vendor=management.nvidia.com", "--class=gpu")
        (folder / "cdi/management.nvidia.com-gpu.json").write_text(management)
        (folder / "nvidia-container-runtime").mkdir()
        (folder / "nvidia-container-runtime/config.toml").write_text(
            f'[nvidia-container-runtime]\nmode = "cdi"\nruntimes = ["{shutil.which("true")}"]\n'
            '[nvidia-container-runtime.modes.cdi]\ndefault-kind = "management.nvidia.com/gpu"\n'
            f'spec-dirs = ["{folder}/cdi"]\nannotation-prefixes = ["cdi.k8s.io/"]\n'
        )
        run(["tar", "-x", "-f", images.busybox_image(folder / "image.tar"), "-C", folder, "layer.tar"])
        self.started = 0

    def run(self, script, handover, *, env=(), honours_cdi=True, files=()):
        """The image names all cards, as CUDA's do. `env` is the pod's own."""
        self.started += 1
        (rootfs := self.folder / f"bundle-{self.started}/rootfs").mkdir(parents=True)
        run(["tar", "-x", "-f", self.folder / "layer.tar", "-C", rootfs])
        (rootfs / "etc").mkdir(exist_ok=True)
        (rootfs / "etc/ld.so.cache").touch()  # Old hooks need these two, which CUDA's images have.
        (rootfs / "etc/ld.so.conf").write_text("include /etc/ld.so.conf.d/*.conf\n")
        for name in files:
            (rootfs / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(nvidia_packages.libcuda_folder(575) / "libcuda.so.1", rootfs / name)
        variables = {"PATH": "/bin:/usr/bin", "NVIDIA_VISIBLE_DEVICES": "all", **handover.env, **dict(env)}
        binds = [
            {"destination": path, "source": source, "options": ["rbind", "ro" if read_only else "rw"]}
            for path, source, read_only in handover.mounts
        ]
        usual = [{"destination": f"/{name}", "type": kind, "source": kind} for name, kind in USUAL_MOUNTS.items()]
        config = {
            "ociVersion": "1.0.2",
            "root": {"path": str(rootfs)},
            "process": {
                "args": ["sh", "-ec", script],
                "cwd": "/",
                "env": [f"{name}={value}" for name, value in variables.items()],
                "user": {"uid": 0, "gid": 0},
            },
            "mounts": usual + binds,
            "annotations": {**handover.annotations, "run.oci.hooks.stderr": "/dev/stderr"},
            "linux": {"namespaces": [{"type": "mount"}, {"type": "pid"}]},
        }
        (rootfs.parent / "config.json").write_text(json.dumps(config))
        bundle = "--bundle", rootfs.parent
        if honours_cdi:
            run(
                [toolkit() / "nvidia-container-runtime", "create", *bundle, "c"],
                env={"XDG_CONFIG_HOME": str(self.folder)},
            )
        private = ["unshare", "--mount", "--net", "sh", "-ec", 'mount -t tmpfs tmpfs /sys/fs/cgroup; exec "$@"', "sh"]
        crun = program("crun"), f"--root={self.folder}/crun", "--cgroup-manager=disabled"
        return run([*private, *crun, "run", *bundle, "c"]).split()


@pytest.fixture
def node(root, tmp_path):
    return OperatorsNode(root, tmp_path)


@pytest.fixture
def serve(nvml_machine, tmp_path, clock):
    """An agent on containerd 2, whose first card is in MIG mode and whose second is shared."""
    started = []

    def start(listing):
        nvml_machine.install("A100-40GB", "A30")
        started.append(plugin := Plugin(nvml_machine, tmp_path, clock, listing=listing, card_modes={"1": "hami-core"}))
        plugin.driver.set_runtime(parse_runtime("containerd", "2.1.4"))
        plugin.driver.poll()
        return plugin

    yield start
    for plugin in started:
        plugin.source.close()


def a_share(plugin):
    return plugin.driver.hand_over(Tenant(as_pod(pod()), "main", [Grant(plugin.devices[1].id, Amount(1, 100))]))


@pytest.mark.parametrize("hook", ["nvidia-cdi-hook", "nvidia-ctk", "of 1.17"])
def test_a_share_starts_under_the_limiter_with_its_card_and_the_hooks_run(node, serve, listing, hook):
    share = a_share(serve(replace(listing, cdi_hook=str(old_hook() if hook == "of 1.17" else toolkit() / hook))))
    script = f"""{NODES}; readlink -f /usr/lib64/libcuda.so; grep -c libvgpu.so /proc/self/maps >/dev/null
        strings /etc/ld.so.cache | grep '/libcuda.so.1$'"""
    compat = "usr/local/cuda/compat/libcuda.so.575.57.08"
    assert node.run(script, share, files=[compat]) == [
        *sorted([*CONTROLS, "nvidia5"]),
        f"/usr/lib64/libcuda.so.{VERSION}",
        "/usr/local/cuda/compat/libcuda.so.1",  # The image's is newer than the host's, so it comes first.
        "/usr/lib64/libcuda.so.1",
    ]


def test_a_new_slice_starts_though_the_host_has_no_nodes_for_it(node, serve, listing):
    plugin = serve(listing)
    seen = node.run(f"{NODES}; stat -c %t:%T /dev/nvidia-caps/*", plugin.hand_over(plugin.provide("a", ("1g.5gb", 0))))
    capabilities = "nvidia-caps/nvidia-cap12", "nvidia-caps/nvidia-cap13"
    assert seen == [*capabilities, *sorted([*CONTROLS, "nvidia4"]), f"{237:x}:{12:x}", f"{237:x}:{13:x}"]


def test_a_sidecar_starts_with_no_card(node):
    sidecar = admitted(pod(container(gpu=1), container("sidecar")), overwrite_env=True)["spec"]["containers"][1]
    assert node.run(NODES, Handover(), env={entry["name"]: entry["value"] for entry in sidecar["env"]}) == []
    assert "nvidia5" in node.run(NODES, Handover())  # What the image's own variable would have given it.


def test_the_variable_alone_is_refused_there(node, serve, listing):
    with pytest.raises(LabError, match=r"unresolvable CDI devices management\.nvidia\.com/gpu=GPU-"):
        node.run(NODES, a_share(serve(replace(listing, strategies=("envvar",)))))


def test_a_container_that_got_no_cdi_edits_does_not_start(node, serve, listing):
    with pytest.raises(LabError, match="the-container-runtime-ignores-CDI"):
        node.run(NODES, a_share(serve(listing)), honours_cdi=False)
