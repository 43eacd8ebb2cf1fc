"""Hosts' folders with a driver in them, for the fake NVML's version."""

VERSION = "550.54.15"
ALL_HOOKS = (
    "create-symlinks enable-cuda-compat update-ldcache disable-device-node-modification update-application-profile"
)


def fill(root, *files, links=None):
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{name}\n")
    for name, target in (links or {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(target)
    return root


def fill_proc(proc):
    """The first card has the minor 4, and the slice that it gets first has the ids 1 and 0."""
    fill(proc, "devices", "mig-minors")
    (proc / "devices").write_text("Character devices:\n195 nvidia\n237 nvidia-caps\n236 nvidia-caps-imex-channels\n")
    (proc / "mig-minors").write_text("config 1\ngpu4/gi1/access 12\ngpu4/gi1/ci0/access 13\n")
    return {"proc": proc, "mig_minors": proc / "mig-minors"}
