import sys

import pytest

from purejaxrl import UsageError
from purejaxrl.core.imports import load_object


def test_the_current_folder_is_searched_and_the_path_left_as_it_was(tmp_path, monkeypatch):
    (tmp_path / "module_beside_me.py").write_text("answer = 42\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    before = list(sys.path)
    assert load_object("module_beside_me:answer") == 42
    with pytest.raises(UsageError, match="Cannot import"):
        load_object("module_that_is_absent:answer")
    assert sys.path == before
