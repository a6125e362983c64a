"""Statistics, figures and pages from run folders. Private."""

__all__: list[str] = []
