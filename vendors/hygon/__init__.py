"""Hygon's DCUs, which HAMi calls HCUs from v2.11 on."""

__all__: list[str] = []
