"""The default torso and its layers, and the code that is special to CPUs. Private."""

__all__: list[str] = []
