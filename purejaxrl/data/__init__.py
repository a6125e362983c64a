"""Trajectory files in and out: `read` any of them into a `Dataset`, and `write` one back."""

from purejaxrl.data._arrays import from_transitions
from purejaxrl.data._dataset import Dataset
from purejaxrl.data._reading import read
from purejaxrl.data._table import DataWarning
from purejaxrl.data._writing import write

__all__ = ["DataWarning", "Dataset", "from_transitions", "read", "write"]
