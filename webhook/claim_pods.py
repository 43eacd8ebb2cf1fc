"""What admission knows of DRA claims, and what it changes in a pod that has some."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from protocol.dra.family import ClaimFamily
from protocol.dra.shelf import Shelf, claims_named_by
from protocol.errors import InputError
from protocol.family import Families
from protocol.objects import Pod, PodClaim
from protocol.requests import Demand
from protocol.review import read_review
from protocol.text import decode_json
from webhook import patch

_LOOKS = 10
_BETWEEN_LOOKS_S = 0.02


@dataclass(frozen=True)
class Claims:
    shelf: Shelf
    family: ClaimFamily
    demands_of: Callable[[Pod], Sequence[Demand]]
    """One for each choice among its alternatives. Raises InputError."""
    has_consumable_capacity: Callable[[], bool]

    async def wait_for_those_of(self, review: bytes) -> None:
        with suppress(InputError):  # The review itself says so.
            question = read_review(review).request
            pod = decode_json(question.object, Pod, what="the pod")
            pod.metadata.namespace = question.namespace or pod.metadata.namespace
            await wait_for_the_watch(lambda: all(use.devices for use in self.shelf.uses_of(pod)))

    def may_be_ours(self, pod: Pod) -> bool:
        return any(self.shelf.may_be_ours(use.devices) for use in self.shelf.uses_of(pod))

    def asks_for_cards(self, pod: Pod) -> bool:
        """Raises InputError."""
        return any(self.shelf.wants_of(use) for use in self.shelf.uses_of(pod))

    def new_ones_first(self, pod: Pod) -> Iterator[patch.Operation]:
        """Before 1.35.12, a kubelet never starts a pod that lists a prepared claim ahead of a new one."""

        def rank(entry: PodClaim) -> int:
            claim = self.shelf.claims.items.get((pod.metadata.namespace, entry.resource_claim_name or ""))
            if entry.resource_claim_template_name:
                return 0
            return 2 if claim and claim.status.allocation else 1

        entries = list(pod.spec.resource_claims or ())
        for position, entry in enumerate(sorted(entries, key=rank)):
            source = entries.index(entry, position)
            if source != position:
                entries.insert(position, entries.pop(source))
                yield {
                    "op": "move",
                    "from": f"/spec/resourceClaims/{source}",
                    "path": f"/spec/resourceClaims/{position}",
                }

    def hide_cards(self, pod: Pod, families: Families, earlier: Sequence[patch.Operation]) -> list[patch.Operation]:
        """CDI overrides the variable. A runtime that ignores CDI must not hand out all cards by the image's own."""
        wants = {use.name: self.shelf.wants_of(use) for use in self.shelf.uses_of(pod)}
        operations: list[patch.Operation] = []
        for path, container in patch.container_paths(pod):
            is_hidden = any(str(operation["path"]).startswith(f"{path}/env") for operation in earlier)
            if claims_named_by(container, wants) and not is_hidden:
                variables = families[self.family.names.family].complete(container).env_under_runtime_class
                operations += patch.set_env(path, container, variables)
        return operations


async def wait_for_the_watch(has_all: Callable[[], bool]) -> None:
    """What a manifest makes just before may still be on its way to us. It may also not exist, so not for long."""
    for _ in range(_LOOKS):
        if has_all():
            return
        await asyncio.sleep(_BETWEEN_LOOKS_S)
