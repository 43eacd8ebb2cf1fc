"""A host with Cambricon's driver: our fake library, its device nodes and its sysfs."""

import subprocess
from pathlib import Path

NODES = (
    "cambricon_ctl",
    "cambricon-split",
    "cambr-msgq:0",
    "cambr-rpc:0",
    "cmsg_ctrl0",
    "commu0",
    "cambricon_ipcm0",
    "ttyMS0",
)


class MluMachine:
    """Four cards, MLU-u0 to MLU-u3, in a ring. Cards 0 and 1 have two links between them, and so have 2 and 3."""

    def __init__(self, root, *, api=6, model="MLU370-X8"):
        self.root, self._model = root, model
        self.flags = [f"--driver-root-ctr-path={root}", f"--sysfs-root={root}/sys"]
        self.env = {"FAKE_CNDEV": str(root / "cards")}
        files = dict.fromkeys([*(f"dev/{name}" for name in NODES), "usr/bin/smlu-containerd", "usr/bin/cnmon"], "")
        for slot in range(4):
            files |= {self.pci(slot) / "sriov_totalvfs": "4\n", self.pci(slot) / "sriov_numvfs": "0\n"}
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        (library := root / "usr/local/neuware/lib64/libcndev.so").parent.mkdir(parents=True)
        flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", f"-DAPI={api}"]
        subprocess.run(["cc", *flags, "-o", library, Path(__file__).with_name("fake_cndev.c")], check=True)
        self.set_states()

    def pci(self, slot):
        return self.root / f"sys/bus/pci/devices/0000:a{slot}:00.0"

    def set_states(self, *states):
        states = [*states, *["ok"] * 4]
        ports = ("113-", "002-", "331-", "220-")
        (self.root / "cards.new").write_text("".join(f"{self._model} 24576 {states[n]} {ports[n]}\n" for n in range(4)))
        (self.root / "cards.new").replace(self.root / "cards")
