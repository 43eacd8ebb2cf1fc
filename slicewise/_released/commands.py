from slicewise.cli.service_flags import (
    accounting_flags,
    cluster_flags,
    connection_flags,
    device_plugin,
    requests_flags,
    scheduler,
)
from vendors.nvidia.flags import mps_daemon_flags as mps_daemon

__all__ = [
    "accounting_flags",
    "cluster_flags",
    "connection_flags",
    "device_plugin",
    "mps_daemon",
    "requests_flags",
    "scheduler",
]
