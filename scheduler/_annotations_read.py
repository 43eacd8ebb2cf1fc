"""Which of a pod's annotations matter to its placement. Pods that differ only in others share one fitter."""

from collections.abc import Iterator, Mapping

from msgspec import structs

from protocol.objects import Pod


class AnnotationsRead:
    """Learnt by watching the vendors and the policy read, so that none of them has a list to keep current."""

    def __init__(self) -> None:
        self.keys: set[str] = set()
        self.is_all = False

    def of(self, pod: Pod) -> list[tuple[str, str]]:
        annotations = pod.metadata.annotations
        return [item for item in annotations.items() if self.is_all or item[0] in self.keys]

    def watched(self, pod: Pod) -> Pod:
        """A copy that notes what is read of its annotations."""
        annotations = _Watched(pod.metadata.annotations, self)
        return structs.replace(pod, metadata=structs.replace(pod.metadata, annotations=annotations))


class _Watched(Mapping[str, str]):
    def __init__(self, annotations: Mapping[str, str], read: AnnotationsRead) -> None:
        self._annotations = annotations
        self._read = read

    def __getitem__(self, key: str) -> str:
        self._read.keys.add(key)
        return self._annotations[key]

    def __iter__(self) -> Iterator[str]:
        self._read.is_all = True
        return iter(self._annotations)

    def __len__(self) -> int:
        self._read.is_all = True
        return len(self._annotations)
