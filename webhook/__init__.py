"""Admission: a pod in, a patch or a refusal out."""
