import jax
import pytest


@pytest.fixture(autouse=True)
def refuse_rank_promotion():
    """A [batch] array meeting a [batch, 1] one is the classic silently wrong target."""
    with jax.numpy_rank_promotion("raise"):
        yield
