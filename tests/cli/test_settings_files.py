from pathlib import Path

import pytest

from lg_compact import Compactor, KeepRecent, SettingsError, load_settings
from tests.cli.samples import saved
from tests.support.agents import history

FIXTURES = Path(__file__).parent.parent / "fixtures"


def load(text, name="settings.yaml", **environ):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_settings(name, environ=environ)


@pytest.mark.parametrize("name", ["settings-v1.yaml", "settings-v1.toml"])
def test_a_stored_file_of_version_1_is_read(name):
    assert load_settings(FIXTURES / name) == {
        "window": {"qwen3": 32768, "default": 8192},
        "trigger": 0.8,
        "target": 4000,
        "auto_recall": True,
        "usage_tool": None,
        "cache": str(FIXTURES / "summaries.sqlite"),
        "summary_prompt": "Summarize for a colleague: {{ transcript }}\n",
        "exempt_tools": {"read_plan"},
        "pins": ("Never touch the café's database.",),
        "strategy": KeepRecent(12),
    }


def test_loaded_settings_reach_the_view():
    compactor = Compactor(**load("window: 2048\npins: [Use metric units.]"))
    result = compactor.maybe_compact(history(10))
    assert result.usage.window == 2048
    assert "Use metric units." in result.view[0].text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("name", "sign"), [("a.yml", ":"), ("A.TOML", " =")])
def test_a_file_is_read_however_an_editor_saved_it(encoding, newline, name, sign):
    text = f'window{sign} 4096{newline}cache_scope{sign} "café"{newline}'
    assert load(text.encode(encoding), name) == {"window": 4096, "cache_scope": "café"}


def test_numbers_may_be_quoted():
    text = 'version: "1"\nwindow: "4096"\nstrategy: {name: keep_recent, messages: "12"}'
    assert load(text) == {"window": 4096, "strategy": KeepRecent(12)}


def test_a_file_of_comments_sets_nothing():
    assert load("# window: 4096\n") == {}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yaml", "windwo: 4096", "`windwo` is not a setting. Did you mean `window`?"),
        ("a.toml", "keep-tokens = 1", "Did you mean `keep_tokens`?"),
        ("a.yaml", "window: 32k", "`window` must be a number of tokens from 256"),
        ("a.yaml", "version: 2", "format version 2"),
        ("a.yaml", "window: 4096\nwindow: 8192", "line 2 is not valid YAML: `window` is given twice"),
        ("a.yaml", "window: 4096\n\ttrigger: 1", "line 2 is not valid YAML"),
        ("a.yaml", "window:\xa04096\ntrigger: 1", "no-break spaces"),
        ("a.toml", "window =\xa04096", "no-break spaces"),
        ("a.toml", "trigger = 1\nwindow: 4096", "line 2"),
        ("a.yaml", "- window", "a table of settings"),
        ("a.yaml", "window: !!python/object/apply:os.getpid []", "line 1 is not valid YAML"),
        ("a.yaml", "strategy: {name: recent}", "must be one of ladder"),
        ("a.yaml", "strategy: {name: keep_recent, last: 1}", "has no `last`. It takes messages"),
        ("a.yaml", "summary_prompt_file: gone.jinja", "gone.jinja cannot be read"),
        ("a.yaml", "summary_prompt: full\nsummary_prompt_file: a.yaml", "not both"),
        ("a.yaml", "cache_scope: café".encode("cp1252"), "Save it as UTF-8"),
        pytest.param("a.yaml", "#" * 1_000_001, "larger than 1,000,000 bytes", id="huge"),
        ("a.ini", "", "*.yaml, *.yml or *.toml"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(name, text, cause):
    with pytest.raises(SettingsError, match=f"^{name}: ") as caught:
        load(text, name)
    assert cause in str(caught.value)


def test_the_environment_overrides_the_file():
    environ = {"LG_COMPACT_WINDOW": "8192", "LG_COMPACT_PINS": '["a"]', "LG_COMPACT_BACKGROUND": "yes"}
    expected = {"window": 8192, "trigger": 0.5, "pins": ("a",), "background": True}
    assert load("window: 4096\ntrigger: 0.5", **environ) == expected


def test_empty_and_unrelated_variables_are_passed_over():
    assert load_settings(environ={"LG_COMPACT_WINDOW": "", "LG_COMPACT_DEPLOYMENT": "blue"}) == {}


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("LG_COMPACT_WINDWO", "4096", "Did you mean LG_COMPACT_WINDOW?"),
        ("LG_COMPACT_TRIGGER", "high", "LG_COMPACT_TRIGGER: `trigger` must be"),
        ("LG_COMPACT_PINS", "[a]", "LG_COMPACT_PINS: `pins` is not valid JSON"),
    ],
)
def test_a_bad_variable_is_named(name, value, cause):
    with pytest.raises(SettingsError) as caught:
        load_settings(environ={name: value})
    assert cause in str(caught.value)


def test_an_option_overrides_the_environment_and_the_file(run, monkeypatch):
    Path("a.yaml").write_text("window: 2048\nhooks: []")
    command = ("replay", saved(history(1)), "--json", "--settings", "a.yaml")
    assert run(*command).json["window"] == 2048
    monkeypatch.setenv("LG_COMPACT_WINDOW", "4096")
    assert run(*command).json["window"] == 4096
    assert run(*command, "--window", 8192).json["window"] == 8192
