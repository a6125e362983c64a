"""The environment adapter and the environments that ship with the library. Private."""

__all__: list[str] = []
