from deviceplugin.node.metrics import render, serving_metrics

__all__ = ["render", "serving_metrics"]
