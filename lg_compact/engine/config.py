"""Loads settings from a YAML or TOML file and from the environment.

A settings file is a stored format: what version 1 accepts, it accepts for ever. Only what was given is returned,
because a size that is set scales differently from a default.
"""

import json
import os
import tomllib
from collections.abc import Mapping
from dataclasses import fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from lg_compact.core.errors import SettingsError
from lg_compact.core.settings import Settings
from lg_compact.core.strategies import BY_NAME

VERSION = 1

_PREFIX = "LG_COMPACT_"
_TEMPLATE_FILE = "summary_prompt_file"
_KEYS = (*Settings.model_fields, _TEMPLATE_FILE)
_MAX_BYTES = 1_000_000


def load_settings(
    path: str | os.PathLike[str] | None = None, *, environ: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """Load settings from a file and the environment, as keywords for any entry point.

    ```python
    middleware = CompactionMiddleware(**load_settings("compaction.yaml"))
    ```

    Args:
        path: A `.yaml`, `.yml` or `.toml` file.
        environ: Where to find `LG_COMPACT_*` variables, which override the file. `os.environ` unless given.

    Raises:
        SettingsError: naming the file or variable, the setting and its range, or the nearest name to a misspelt one.
    """
    from_environment = _from_environment(os.environ if environ is None else environ)
    sources = [] if path is None else [str(path)]
    sources += [_PREFIX + key.upper() for key in from_environment]
    try:
        values = {} if path is None else _from_file(Path(path).expanduser())
        values |= _to_python_values({key: _parse_variable(key, text) for key, text in from_environment.items()}, Path())
        settings = Settings.of(values)
    except SettingsError as error:
        raise SettingsError(f"{', '.join(sources)}: {error}") from None
    return {name: getattr(settings, name) for name in values}


def _from_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the text of each `LG_COMPACT_*` variable, by setting. Raises `SettingsError` for a misspelt one."""
    given = {name.removeprefix(_PREFIX).lower(): text for name, text in environ.items() if name.startswith(_PREFIX)}
    # Other programs may share the prefix, so only a near miss counts as a mistake.
    for key in given.keys() - _KEYS:
        for nearest in get_close_matches(key, _KEYS, n=1, cutoff=0.8):
            raise SettingsError(f"{_PREFIX}{key.upper()} is not a setting. Did you mean {_PREFIX}{nearest.upper()}?")
    return {key: text for key, text in given.items() if key in _KEYS and text}


def _parse_variable(key: str, text: str) -> object:
    """Parse a variable's text as JSON if it is a list or a table. Validation converts numbers and booleans later.

    Other text, and any `summary_prompt`, is returned as it is. Invalid JSON raises `SettingsError`.
    """
    if key == "summary_prompt" or not text.startswith(("[", "{")):
        return text
    try:
        return json.loads(text)
    except ValueError as error:
        raise SettingsError(f"`{key}` is not valid JSON: {error}.") from None


def _from_file(path: Path) -> dict[str, Any]:
    """Return a file's settings, with its version checked and its paths resolved against its folder.

    Raises `SettingsError` if the file cannot be read, holds no table or has another version.
    """
    document = _parse_file(path)
    if not isinstance(document, dict):
        raise SettingsError("the file must hold a table of settings, such as `window: 32768`.")
    values = {str(key): value for key, value in document.items()}
    version = values.pop("version", VERSION)
    if str(version) not in (str(VERSION), f"{VERSION}.0"):
        raise SettingsError(
            f"the file has format version {version!r}, and this release of lg_compact reads version {VERSION}. "
            "Upgrade lg_compact."
        )
    cache = values.get("cache")
    if isinstance(cache, str) and cache not in ("", "null", ":memory:"):
        values["cache"] = str(path.parent / Path(cache).expanduser())
    return _to_python_values(values, path.parent)


def _parse_file(path: Path) -> object:
    """Read and parse a YAML or TOML file, by its suffix. An empty one gives {}, and a bad one `SettingsError`."""
    suffix = path.suffix.lower()
    if suffix not in (".yaml", ".yml", ".toml"):
        raise SettingsError("a settings file must be named *.yaml, *.yml or *.toml.")
    text = _read_text(path)
    hint = ""
    if "\xa0" in text:
        hint = " The file has no-break spaces, as text copied from a page may. Type plain ones."
    try:
        document = tomllib.loads(text) if suffix == ".toml" else yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SettingsError(f"line {line} is not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise SettingsError(f"the file cannot be parsed: {' '.join(str(error).split())}.{hint}") from None
    return {} if document is None else document


def _read_text(path: Path) -> str:
    """Read a file with its newlines normalized. Raises `SettingsError` if it is unreadable, too big or not Unicode."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise SettingsError(f"{path.name} is larger than {_MAX_BYTES:,} bytes.")
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise SettingsError(f"{path.name} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path.name} is not Unicode text. Save it as UTF-8.") from None


def _to_python_values(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Convert a file's spellings to Python values: "null", a prompt's file name and a strategy's table.

    The prompt's file is read, from `folder`. Raises `SettingsError` for a bad file or strategy, or for two prompts.
    """
    values = {key: None if value == "null" else value for key, value in values.items()}  # TOML has no null
    template = values.pop(_TEMPLATE_FILE, None)
    if template is not None:
        if "summary_prompt" in values:
            raise SettingsError(f"give `summary_prompt` or `{_TEMPLATE_FILE}`, not both.")
        values["summary_prompt"] = _read_text(folder / Path(str(template)).expanduser())
    if isinstance(values.get("strategy"), dict):
        values["strategy"] = _build_strategy(dict(values["strategy"]))
    return values


def _build_strategy(parameters: dict[str, Any]) -> object:
    """Build a strategy from a table, popping its `name`. Raises `SettingsError` for an unknown name or parameter."""
    name = parameters.pop("name", None)
    strategy: Any = BY_NAME.get(str(name))
    if strategy is None:
        raise SettingsError(f"`strategy.name` must be one of {', '.join(BY_NAME)}, not {name!r}.")
    known = [field.name for field in fields(strategy)]
    for unknown in parameters.keys() - known:
        raise SettingsError(f"the strategy {name} has no `{unknown}`. It takes {', '.join(known) or 'no parameter'}.")
    # Validation does this for every other setting.
    numbers = {key: int(value) for key, value in parameters.items() if isinstance(value, str) and value.isdecimal()}
    return replace(strategy, **parameters | numbers)


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Build a mapping as usual, but raise a YAML error for a key that is given twice."""
        seen = set()
        for key, _ in node.value:
            name = str(key.value)
            if name in seen:
                raise yaml.MarkedYAMLError(problem=f"`{name}` is given twice", problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)
