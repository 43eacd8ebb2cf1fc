from deviceplugin.node.usage.metrics import render, serving_metrics

__all__ = ["render", "serving_metrics"]
