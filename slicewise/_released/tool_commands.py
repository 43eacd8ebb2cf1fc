from slicewise.cli.tool_flags import cleanup, dashboard, demo, doctor, explain, resize, simulate, top

__all__ = ["cleanup", "dashboard", "demo", "doctor", "explain", "resize", "simulate", "top"]
