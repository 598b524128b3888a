"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lg_compact.core.settings import Settings
from lg_compact.engine.config import load_settings

LONGEST_PHRASE = 1000
"""A paragraph. A search takes time in proportion to the phrase as well as to the text."""

_MODEL = "A model's name, such as ollama:qwen3 or openai:gpt-5-mini."


def _checked_phrase(phrase: str | None) -> str | None:
    """Return the phrase of `--find` with its spacing collapsed, or reject one that is blank or too long."""
    if phrase is not None and not 0 < len(phrase.strip()) <= LONGEST_PHRASE:
        raise typer.BadParameter(f"Give a phrase of 1 to {LONGEST_PHRASE:,} characters.")
    return phrase and " ".join(phrase.split())


Model = Annotated[str, typer.Option("--model", "-m", help=_MODEL)]
OptionalModel = Annotated[str | None, typer.Option("--model", "-m", help=_MODEL)]
BaseUrl = Annotated[str | None, typer.Option(help="The server: llama.cpp, vLLM, LM Studio, or a remote Ollama.")]
Window = Annotated[int | None, typer.Option("--window", "-w", help="The context window, in tokens.")]
SettingsFile = Annotated[Path | None, typer.Option("--settings", help="A YAML or TOML file of settings.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Html = Annotated[Path | None, typer.Option(dir_okay=False, help="Write a page that shows the view at every step.")]
Find = Annotated[
    str | None,
    typer.Option(metavar="PHRASE", callback=_checked_phrase, help="Say when this was in view, and what took it out."),
]
CacheFile = Annotated[Path | None, typer.Argument(help="By default the `cache` setting, or else the chat's file.")]
Ttl = Annotated[float | None, typer.Option(min=0, help="Entries older than so many seconds count as expired.")]


def settings_from(path: Path | None, window: int | None = None) -> dict[str, Any]:
    """Load and check the settings. An option overrides the environment, which overrides the file."""
    settings = load_settings(path) | ({} if window is None else {"window": window})
    Settings.of(settings)
    return settings


def chat_database() -> Path:
    """Return the default file for the chat's threads and summaries."""
    return Path(typer.get_app_dir("lg-compact"), "chat.sqlite")
