"""Presets, settings by dotted key, checks and the agent registry. Private."""

__all__: list[str] = []
