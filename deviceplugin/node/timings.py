"""How often the agent looks, and how long it waits. No flag sets these."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from kube._backoff import Backoff

WATCH_LAG_S = 3.0


@dataclass(frozen=True, kw_only=True)
class Timings:
    clock: Callable[[], float] = time.monotonic

    # Drivers.
    poll_s: float = 1.0
    discovery_retry_s: float = 2.0
    discovery_reminder_s: float = 60.0
    """Between warnings that a driver still finds no devices."""
    hung_s: float = 180.0
    """A poll that takes longer fails the liveness probe."""

    # Starting and stopping.
    node_config_round_s: float = 1.0
    first_node_s: float = 5.0
    """How long the first poll waits to learn the node's runtime."""
    last_pod_s: float = 2.0
    """How long we go on serving for a pod that is on its way."""
    last_pod_look_s: float = 0.1
    finish_calls_s: float = 22.0
    """Longer than `api_outage_s`, and shorter than a pod's default grace period."""

    # The kubelet.
    kubelet_look_s: float = 0.05
    """Between looks for a kubelet that is restarting."""
    register_timeout_s: float = 15.0
    first_stream_s: float = 30.0
    """How long it may take to open its stream after we have registered."""
    pod_resources_timeout_s: float = 5.0
    rate_limit_pause_s: float = 0.05

    # Allocate.
    watch_lag_s: float = WATCH_LAG_S
    """How long a "no" may be due to our watch being behind the kubelet's."""
    rejection_lag_s: float = 1.0
    """How long the kubelet may take to report a pod that it has rejected."""
    api_outage_s: float = 20.0
    find_again_s: float = 0.05
    make_way_s: float = 10.0
    """How long a new instance waits for the one in its place to go."""
    make_again_s: float = 0.25
    forgotten_claim_s: float = 600.0
    """How long a prepared claim that no pod has is counted, unless the kubelet unprepares it."""

    # The container runtime.
    runtime_round_s: float = 5.0
    runtime_timeout_s: float = 3.0

    # Writes to the API server.
    report_retry_s: float = 1.0
    publish_retry_s: float = 2.0
    longest_publish_retry_s: float = 16.0
    refused_retry_s: float = 30.0
    """After a write to the node has been refused for good. Shorter than the scheduler's wait for a handshake."""
    round_patience_s: float = 0.25
    """How long a driver's round waits for the API server. Health checks and limits must go on without it."""
    publish_spacing_s: float = 0.2
    """Lets the watch show our write, and keeps a fight with a second plugin slow."""
    publish_recheck_s: float = 60.0
    sign_off_timeout_s: float = 2.0
    foreign_report_spacing_s: float = 10.0
    device_report_round_s: float = 2.0
    use_report_spacing_s: float = 60.0
    pod_use_spacing_s: float = 30.0
    """Between a node's writes of what its pods use, in the long run."""
    adoption_round_s: float = 5.0
    status_round_s: float = 1.0
    status_retry_s: float = 10.0

    def node_write_backoff(self) -> Backoff:
        return Backoff(self.publish_retry_s, self.longest_publish_retry_s, self.refused_retry_s)


DEFAULT_TIMINGS = Timings()
