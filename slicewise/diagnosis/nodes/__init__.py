"""The doctor's checks of the nodes. They need only the view of the cluster."""

from slicewise.diagnosis.finding import Finding
from slicewise.diagnosis.nodes.health import (
    check_bookings,
    check_counts,
    check_handshakes,
    check_locks,
    check_plugins,
    why_stale,
)

__all__ = ["Finding", "check_bookings", "check_counts", "check_handshakes", "check_locks", "check_plugins", "why_stale"]
