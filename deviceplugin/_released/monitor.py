from deviceplugin.node.usage.monitor import Measurements, Monitor, pids_by_container

__all__ = ["Measurements", "Monitor", "pids_by_container"]
