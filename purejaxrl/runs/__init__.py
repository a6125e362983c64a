"""The host side of training: devices, checkpoints, logs, statistics and plots. Private."""

__all__: list[str] = []
