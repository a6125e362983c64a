"""Dead-end discovery."""

__all__: list[str] = []
