"""The parts that move pods, put together. Without `--defrag`, only `slicewise defrag --apply` makes plans."""

from scheduler.features.moves.carrier import Carrier
from scheduler.features.moves.defragmenter import Defragmenter
from scheduler.features.moves.pilot import Pilot
from scheduler.features.moves.rooms import Holds
from scheduler.line.features import Feature, Parts


def moves(parts: Parts) -> Feature:
    holds = Holds(parts.ledger)
    pilot = Pilot(parts.ledger, holds)
    carrier = Carrier(parts, holds, pilot)
    helpers = [Defragmenter(parts, carrier)] if parts.settings.defrag else []
    return Feature(
        listeners=[holds, pilot, *helpers],
        duties=[carrier.run],
        escorts=[pilot],
        helpers=helpers,
        takeovers=[carrier.take_over],
    )
