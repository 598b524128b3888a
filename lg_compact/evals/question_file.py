"""Save questions to a YAML file that a user can edit, and read them back."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from lg_compact.core.errors import SettingsError
from lg_compact.evals.scenario import Fact, Kind

_HEADER = """\
# These questions are model-labelled: a model wrote them, and could answer each from the original messages.
# Edit, add or remove any. One without a `ref` needs an answer that stands in the transcript word for word.
# Remove a transcript's whole entry to have its questions written again.
version: 1
transcripts:
"""
_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _Question(BaseModel):
    model_config = ConfigDict(extra="forbid")

    question: _Text
    answer: _Text
    kind: Kind = "fact"
    ref: str = ""


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: Literal["1"] = "1"
    transcripts: dict[str, list[_Question]] = {}


def load_questions(path: Path) -> dict[str, list[Fact]]:
    """Read the questions on each transcript, by its name. A missing file holds none.

    Raises:
        SettingsError: if the file is not valid, naming the place.
    """
    if not path.exists():
        return {}
    try:
        # This loader makes nothing but text, so an answer such as `no` or `010` stays as it was typed.
        document = yaml.load(path.read_bytes(), yaml.BaseLoader) or {}
        if isinstance(document, dict) and not document.get("transcripts"):
            document["transcripts"] = {}
        file = _File.model_validate(document)
    except yaml.YAMLError as error:
        raise SettingsError(f"{path} is not valid YAML: {error}. Correct it, or delete the file.") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ", ".join(f"question {part + 1}" if isinstance(part, int) else part for part in first["loc"])
        raise SettingsError(
            f"{path}, at {place or 'the top'}: {first['msg']}. Correct it, or delete the file."
        ) from None
    return {name: [Fact(**each.model_dump()) for each in questions] for name, questions in file.transcripts.items()}


def add_questions(path: Path, transcript: str, written: Sequence[Fact]) -> None:
    """Set one transcript's questions in the file, in one step.

    They are appended, which keeps a user's comments. A file whose layout does not allow that is written anew.
    """
    saved = load_questions(path)
    questions = {**saved, transcript: list(written)}
    draft = path.with_name(f"{path.name}.new")
    draft.touch(0o600)  # the questions quote the transcript, which may be private
    if path.exists() and transcript not in saved:
        draft.write_bytes(path.read_bytes() + b"\n" + _entries({transcript: written}).encode())
    if not _holds(draft, questions):
        draft.write_text(_HEADER + _entries(questions), "utf-8")
    draft.replace(path)


def _entries(questions: Mapping[str, Sequence[Fact]]) -> str:
    """Return each transcript's questions as YAML, indented to stand under `transcripts:`."""
    entries = {
        name: [{key: getattr(fact, key) for key in _Question.model_fields} for fact in facts]
        for name, facts in questions.items()
    }
    text = yaml.safe_dump({"transcripts": entries}, sort_keys=False, allow_unicode=True, width=1000)
    return text.removeprefix("transcripts:\n")


def _holds(path: Path, questions: Mapping[str, list[Fact]]) -> bool:
    """Tell whether the file is valid and holds exactly these questions."""
    try:
        return load_questions(path) == questions
    except SettingsError:
        return False
