"""Chooses a card, and runs the checks on it in turn."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from os import environ
from pathlib import Path
from tempfile import TemporaryDirectory

from protocol.errors import InputError, quoted
from vendors.common.driver import DriverError
from vendors.common.units import MIB
from vendors.nvidia._selftest import checks
from vendors.nvidia._selftest.allocations import KINDS
from vendors.nvidia._selftest.checks import Outcome, Verdict
from vendors.nvidia._selftest.stage import ProgramError, Stage
from vendors.nvidia.hardware.cards import Card, CardSource

_NEEDED_MIB = checks.SHARE_MIB + 500


@dataclass(frozen=True)
class Plan:
    card: str = ""
    """An index or a UUID. Without one, the card with the most free memory is tried."""
    folder: Path | None = None
    cores_s: float = 15.0
    tolerance: float = 5.0
    longest_s: float = 170.0


class Suite:
    def __init__(self, source: CardSource, plan: Plan) -> None:
        self._source = source
        self._plan = plan
        self._deadline = time.monotonic() + plan.longest_s
        self.cards: Sequence[Card] = ()

    def run(self) -> Iterator[tuple[str, Outcome]]:
        """Each check's name and outcome. It stops early when nothing more could run."""
        try:
            card = self._choose_card()
        except (DriverError, InputError) as error:
            yield "discovery", Outcome(Verdict.FAILED, str(error))
            return
        yield "discovery", Outcome(Verdict.PASSED, f"card {card.index}, {card.name}, of {len(self.cards)} in all")

        opened = self._alone(card, checks.check_cuda)
        yield "cuda", opened
        if opened.verdict is Verdict.FAILED and not opened.figures:
            return
        yield "size", self._alone(card, checks.check_size)
        with self._stage(card) as stage:
            program = cache(lambda: stage.start(stage.share(checks.SHARE_MIB)))
            for kind in KINDS:
                yield f"memory: {kind}", _outcome_of(lambda: checks.check_kind(stage, program(), kind))  # noqa: B023
        yield "memory: processes", self._alone(card, checks.check_processes)
        yield "memory: the card's view", self._alone(card, checks.check_card_s_view)
        check_cores = partial(checks.check_cores, length_s=self._plan.cores_s, tolerance=self._plan.tolerance)
        yield "cores", self._alone(card, check_cores)
        yield "launch cost", self._alone(card, checks.check_launch_cost)

    def _choose_card(self) -> Card:
        if "/libvgpu.so" in Path("/proc/self/maps").read_text(errors="replace"):
            raise InputError("this container has a share, and the test makes its own; ask for a whole card")
        self.cards = self._source.read()
        if not self.cards:
            raise DriverError("NVIDIA's driver lists no GPU; check `nvidia-smi -L`")
        wanted = self._plan.card.lower()
        matching = [card for card in self.cards if wanted in ("", str(card.index), card.uuid.lower())]
        if not matching:
            indexes = ", ".join(str(card.index) for card in self.cards)
            raise InputError(f"there is no card {quoted(self._plan.card)}; give a UUID, or one of {indexes}")
        card = max(matching, key=lambda card: (not card.fault, not card.is_exclusive, _free_mib(card)))
        if card.fault:
            raise DriverError(f"card {card.index} has failed: {card.fault}")
        if card.is_exclusive and "CUDA_MPS_PIPE_DIRECTORY" not in environ:
            raise DriverError(f"card {card.index} admits one process, so it cannot be shared; run `nvidia-smi -c 0`")
        if _free_mib(card) < _NEEDED_MIB:
            raise DriverError(f"card {card.index} has {_free_mib(card)} MiB free; free {_NEEDED_MIB} for the test")
        return card

    def _alone(self, card: Card, check: Callable[[Stage], Outcome]) -> Outcome:
        with self._stage(card) as stage:
            return _outcome_of(partial(check, stage))

    @contextmanager
    def _stage(self, card: Card) -> Iterator[Stage]:
        """Raises InputError."""
        with ExitStack() as undo:
            try:
                folder = undo.enter_context(TemporaryDirectory(prefix="slicewise-selftest-", dir=self._plan.folder))
            except OSError as error:
                raise InputError(f"cannot make a folder: {error}; give a writable --limiter-dir") from None
            yield Stage(card, self._source, Path(folder), undo, self._deadline)


def _outcome_of(check: Callable[[], Outcome]) -> Outcome:
    try:
        return check()
    except (ProgramError, DriverError) as error:
        return Outcome(Verdict.FAILED, str(error))


def _free_mib(card: Card) -> int:
    return card.usable_mib - (card.use.memory_bytes or 0) // MIB
