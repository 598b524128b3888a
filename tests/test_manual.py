"""The manual's code runs, and what it says of the settings, events and messages is so."""

import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

import lg_compact
from tests.support.agents import history, read
from tests.support.model import scripted

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(path for path in ROOT.glob("examples/*.py") if path.name != "offline.py")
BLOCK = re.compile(r"^```python([^\n]*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
RUNNABLE = [path for path in PAGES if path.name != "reference.md" and BLOCK.search(path.read_text())]


def page(name):
    return (ROOT / "docs" / name).read_text()


def source():
    return "\n".join(path.read_text() for path in ROOT.glob("lg_compact/**/*.py"))


def name_of(path):
    return path.name


@pytest.mark.parametrize("path", RUNNABLE, ids=name_of)
def test_the_code_of_a_page_runs(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = scripted(window=16_000)
    namespace = {"__name__": "__main__", "model": model, "tools": [read], "messages": history(60)}
    for title, code in BLOCK.findall(path.read_text()):
        compiled = compile(code, path.name, "exec")
        if "needs a server" not in title:
            exec(compiled, namespace)
    assert not model.log.refused


@pytest.mark.parametrize("path", EXAMPLES, ids=name_of)
def test_an_example_runs_with_no_key(path, tmp_path):
    done = subprocess.run([sys.executable, path], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout


@pytest.mark.parametrize("path", PAGES, ids=name_of)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", path.read_text())):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_setting_has_a_row():
    assert set(re.findall(r"^\| `(\w+)` \|", page("settings.md"), re.MULTILINE)) == set(
        lg_compact.Settings.model_fields
    )


@pytest.mark.parametrize("kind", get_args(lg_compact.Event))
def test_every_field_of_an_event_is_listed(kind):
    row = next(line for line in page("events.md").splitlines() if f"`{kind.__name__}`" in line)
    assert set(re.findall(r"`(\w+)`", row.split("|")[4])) == set(kind.__annotations__) - {"type"}


def test_every_warning_is_explained():
    codes = re.findall(r'\b(?:warn|warning|warn_once)\(\s*(?:\w+,\s*)?"(\w+)",', source())
    assert len(set(codes)) > 10
    assert [code for code in codes if f"`{code}`" not in page("troubleshooting.md")] == []


def test_every_quoted_error_exists():
    quoted = re.findall(r"^\| `\w+Error` \| `([^`]+)` \|", page("troubleshooting.md"), re.MULTILINE)
    assert quoted
    assert [words for words in quoted if words not in source()] == []
