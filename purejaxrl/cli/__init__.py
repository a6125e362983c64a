"""The command line: argument parsing and printing. Not a Python interface."""

__all__: list[str] = []
