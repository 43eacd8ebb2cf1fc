from slicewise.cli.service_flags import (
    accounting_flags,
    cluster_flags,
    connection_flags,
    device_plugin,
    mps_daemon,
    requests_flags,
    scheduler,
)

__all__ = [
    "accounting_flags",
    "cluster_flags",
    "connection_flags",
    "device_plugin",
    "mps_daemon",
    "requests_flags",
    "scheduler",
]
