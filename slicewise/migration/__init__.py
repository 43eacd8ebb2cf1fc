"""Moving a live node from another device plugin to ours, and back."""
