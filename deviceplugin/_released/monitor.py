from deviceplugin.node.monitor import Measurements, Monitor, pids_by_container

__all__ = ["Measurements", "Monitor", "pids_by_container"]
