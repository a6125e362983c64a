"""Types and functions on arrays that every other layer shares. Private."""

__all__: list[str] = []
