"""A folder of the host that is mounted into our container."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_MOST_LINKS = 40  # As in Linux.


@dataclass(frozen=True)
class HostFolder:
    """Its methods take and give paths relative to it. What cannot be read counts as absent."""

    on_host: Path
    seen_at: Path

    def below(self, path: str) -> "HostFolder":
        real = self.resolve(path)
        return HostFolder(self.on_host / real, self.seen_at / real)

    def resolve(self, path: str) -> str:
        """Follows links as if this were the root: an absolute one would else lead into our own container."""
        done: list[str] = []
        pending = list(PurePosixPath(path).parts)
        links = 0
        while pending:
            part = pending.pop(0)
            step = self.seen_at.joinpath(*done, part)
            if part.startswith("/"):
                done = []
            elif part == "..":
                done = done[:-1]
            elif links < _MOST_LINKS and os.path.islink(step):  # noqa: PTH114 (pathlib's can raise)
                links += 1
                pending[:0] = step.readlink().parts
            else:
                done.append(part)
        return "/".join(done)

    def seen(self, path: str) -> Path:
        return self.seen_at / self.resolve(path)

    def host_path(self, path: str) -> str:
        return str(self.on_host / self.resolve(path))

    def has(self, path: str) -> bool:
        return os.access(self.seen(path), os.F_OK)

    def find(self, folder: str, pattern: str) -> list[str]:
        """The entries of one folder that match and lead somewhere."""
        try:
            names = sorted(path.name for path in self.seen(folder).glob(pattern))
        except OSError:
            return []
        paths = (str(PurePosixPath(folder, name)) for name in names)
        return [path for path in paths if self.has(path)]
