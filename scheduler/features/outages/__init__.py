"""Telling the pods that hold a card when it fails, or when its agent stops."""
