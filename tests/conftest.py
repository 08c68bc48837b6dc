import os
from pathlib import Path

import pytest

os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Every test works, and caches, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))


@pytest.fixture(scope="session")
def reference():
    folder = os.environ.get("UNIFY_REFERENCE_DATA")
    if not folder:
        pytest.skip("UNIFY_REFERENCE_DATA does not name the folder of outside data")
    return Path(folder)


@pytest.fixture
def unify(capsys):
    """Runs a command in this process, checks its exit code, and returns all that it printed."""
    from unify_cli.commands.main import main

    def run(*words, code=0):
        result = main([str(word) for word in words])
        printed = capsys.readouterr()
        assert result == code, printed.err
        return printed.out + printed.err

    return run
