"""The real node's container runtime: Debian's builds of containerd, with CDI or without."""

import json
from dataclasses import dataclass
from pathlib import Path

from lab._debian import debian_root
from lab.images import BUSYBOX

CNI_PLUGINS = Path("/usr/lib/cni")


@dataclass(frozen=True)
class Containerd:
    suite: str
    enable_cdi: bool

    def programs(self) -> Path:
        return debian_root(["containerd"], suite=self.suite) / "usr/bin"

    def install(self, node: Path) -> None:
        """For the next start of containerd on the node that has this folder."""
        (node / "runtime").unlink(missing_ok=True)
        (node / "runtime").symlink_to(self.programs())
        cri = 'plugins."io.containerd.grpc.v1.cri"'
        settings = {
            "version": 2,
            f"{cri}.sandbox_image": BUSYBOX,
            f"{cri}.disable_apparmor": True,
            f"{cri}.restrict_oom_score_adj": True,
            f"{cri}.enable_cdi": self.enable_cdi,
            f"{cri}.cni.bin_dir": str(CNI_PLUGINS),
            f"{cri}.cni.conf_dir": str(node / "cni"),
            'plugins."io.containerd.internal.v1.opt".path': str(node / "opt"),
        }
        (node / "containerd.toml").write_text(
            "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
        )


WITH_CDI = Containerd("trixie", enable_cdi=True)  # 1.7
CDI_TURNED_OFF = Containerd("trixie", enable_cdi=False)
TOO_OLD_FOR_CDI = Containerd("bookworm", enable_cdi=True)  # 1.6, which ignores the setting.
