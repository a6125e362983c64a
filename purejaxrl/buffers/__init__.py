"""Buffers."""

__all__: list[str] = []
