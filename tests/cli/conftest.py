import json
import os
from dataclasses import dataclass

import pytest

from lg_compact.cli import main


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        """The one line that a failed command leaves."""
        assert self.code == 1
        assert self.err.startswith("Error: ")
        assert self.err.count("\n") == 1
        return self.err


@pytest.fixture(autouse=True)
def _new_user(tmp_path, monkeypatch):
    """An empty folder and home, with no keys in the environment."""
    monkeypatch.chdir(tmp_path)
    for name in os.environ:
        if name.startswith(("OPENAI_", "ANTHROPIC_", "OLLAMA_")):
            monkeypatch.delenv(name)
    for name in ("HOME", "XDG_CONFIG_HOME", "APPDATA"):
        monkeypatch.setenv(name, str(tmp_path / "home"))


@pytest.fixture
def run(capsys):
    """Run `lg-compact` in this process."""

    def command(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(list(map(str, arguments)))
        return Result(ending.value.code, *capsys.readouterr())

    return command


@pytest.fixture
def use_model(monkeypatch):
    """Make any `--model` stand for this one."""
    return lambda model: monkeypatch.setattr("lg_compact.cli.models.resolve_model", lambda *_, **__: model)
