import sys

import pytest

from purejaxrl import deadend
from purejaxrl.cli.main import main
from tests.deadend.samples import STORED


@pytest.fixture(scope="session")
def command():
    """Run `purejaxrl deadend` in this process, which keeps its own JAX set-up."""

    def run(*arguments):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr("purejaxrl.cli.deadend.prepare_jax", lambda runs=1: None)
            patch.setattr(sys, "argv", ["purejaxrl", "deadend", *map(str, arguments)])
            main()
        return stop.value.code

    return run


@pytest.fixture(scope="session")
def stored():
    return deadend.load(STORED)
