"""What the built-in agents are made of."""

__all__: list[str] = []
