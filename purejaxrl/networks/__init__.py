"""Torsos, heads and recurrent cells. Private."""

__all__: list[str] = []
