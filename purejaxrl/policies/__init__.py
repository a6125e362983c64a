"""Saving, loading, scoring, recording and drawing a trained policy. Private."""

__all__: list[str] = []
