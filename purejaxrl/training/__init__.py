"""Experiments, presets, the one loop and evaluation, all pure. Private."""

__all__: list[str] = []
