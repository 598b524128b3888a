"""The package, installed from its wheel or its git URL with no extra, and run outside the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from lg_compact import __version__
from tests.cli.samples import data_in, saved
from tests.support.agents import history

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "--quiet"]


def install(home, requirement):
    subprocess.run([*UV, "venv", "--python", sys.executable, home / "venv"], check=True)
    subprocess.run([*UV, "pip", "install", "--python", home / "venv", requirement], check=True)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    subprocess.run([*UV, "build", "--out-dir", home, ROOT], check=True)  # by way of the source distribution
    install(home, *home.glob("*.whl"))
    return home


def run(home, *arguments):
    command = [home / "venv/bin/lg-compact", *arguments]
    return subprocess.run(command, cwd=home, env={"HOME": str(home)}, capture_output=True, text=True, timeout=300)


def test_the_wheel_and_the_command_have_the_packages_version(home):
    assert run(home, "--version").stdout.strip() == __version__
    assert list(home.glob(f"lg_compact-{__version__}-*.whl"))


def test_the_demo_runs_at_full_size(home):
    done = run(home, "demo")
    assert done.returncode == 0, done.stderr
    assert "times the window of 122,000" in done.stdout
    assert "matches the file; recall returned the line, which was out of view" in done.stdout


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_the_last_commit_installs_from_a_git_url_and_runs_the_demo(tmp_path):
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    install(tmp_path, f"git+{ROOT.as_uri()}@{commit}")
    done = run(tmp_path, "demo", "--window", "8192")
    assert done.returncode == 0, done.stderr
    assert "matches the file; recall returned the line, which was out of view" in done.stdout


def test_a_replay_writes_its_page(home):
    done = run(home, "replay", saved(history(20), home / "talk.json"), "-w", "4096", "--json", "--html", "page.html")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["compactions"]
    assert len(data_in(home / "page.html")["messages"]) == 41


def test_a_missing_extra_is_one_line_that_says_what_to_install(home):
    done = run(home, "chat", "--model", "ollama:qwen3", "--base-url", "http://127.0.0.1:1")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "pip install langchain-ollama" in done.stderr
