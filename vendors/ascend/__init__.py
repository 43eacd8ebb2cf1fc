"""Huawei's Ascend NPUs. Their plugin cuts a card by a template, or shares it in software."""

__all__: list[str] = []
