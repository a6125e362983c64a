import sys

import pytest

from purejaxrl import UsageError
from purejaxrl.core.imports import load_object


def test_the_current_folder_stays_on_the_path_only_for_a_module_in_it(tmp_path, monkeypatch):
    (tmp_path / "module_beside_me.py").write_text(
        "def answer():\n    import its_neighbour\n    return its_neighbour.X\n"
    )
    (tmp_path / "its_neighbour.py").write_text("X = 42\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    before = list(sys.path)
    load_object("purejaxrl.envs.lifegate:make")
    with pytest.raises(UsageError, match="Cannot import"):
        load_object("module_that_is_absent:answer")
    assert sys.path == before
    assert load_object("module_beside_me:answer")() == 42
