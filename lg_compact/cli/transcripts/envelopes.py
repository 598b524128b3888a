"""Find the messages in what wraps them: a provider's request, a LangGraph thread's state or a LangSmith run."""

from dataclasses import dataclass, field
from typing import Any

from lg_compact.cli.transcripts import chat, gemini, pydantic_ai
from lg_compact.cli.transcripts.source import Fields, Source, UnreadableError, reading
from lg_compact.core.history.messages import block_text

_MESSAGE_KEYS = ("messages", "input", "contents")
_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
_HELD_BY_THE_PROVIDER = ("previous_response_id", "conversation", "cachedContent", "cached_content")


@dataclass
class Request:
    """A file's messages, system prompt and tools, still in their own format."""

    items: list[Any]
    system: list[Fields] = field(default_factory=list)
    """The system message, if it stood beside the others."""
    tools: object = None


def request_in(source: Source) -> Request:
    """Find the file's messages, system prompt and tools. Raise `UnreadableError` if it has two conversations.

    Of several LangSmith runs, only the one with the most messages is read.
    """
    items = [item for value in source.values for item in _as_list(value)]
    wrappers = list(filter(_is_wrapper, items))
    if not wrappers:
        return Request(items, _system_message(pydantic_ai.instructions_in(items)))
    if len(items) > 1 and not all(map(_is_langsmith_run, items)):
        raise UnreadableError("a second conversation begins. Save each in a file of its own", items[1])
    wrapper = wrappers[0]
    with reading(wrapper):
        if _is_langsmith_run(wrapper):
            return _longest_run(wrappers, source)
        if _is_langsmith_batch(wrapper):
            return _longest_run(_runs_in(wrapper), source)
        return _read_request_body(wrapper.get("values") or wrapper, source)


def _is_wrapper(item: object) -> bool:
    """Tell whether an item is a request, state, run or batch that holds messages, rather than a message."""
    if not isinstance(item, dict):
        return False
    if "messages" in item:
        return True
    if "role" in item or "type" in item:
        return False
    return (
        _is_langsmith_run(item) or _is_langsmith_batch(item) or any(key in item for key in (*_MESSAGE_KEYS, "values"))
    )


def _is_langsmith_run(item: object) -> bool:
    return isinstance(item, dict) and isinstance(item.get("inputs"), dict)


def _is_langsmith_batch(item: Fields) -> bool:
    return isinstance(item.get("post"), list)


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _read_request_body(body: Fields, source: Source) -> Request:
    """Read the messages, system prompt and tools of a provider's request or a thread's state.

    Add a note to `source` if the provider holds earlier messages.
    """
    items = _first_value(body, _MESSAGE_KEYS) or []
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    for key in _HELD_BY_THE_PROVIDER:
        if body.get(key):
            source.note(f"the provider holds the earlier messages (`{key}`), so the replay lacks them", body)
    # Gemini's SDK takes the system prompt and the tools under `config`, and Bedrock its tools under `toolConfig`.
    settings = dict(body)
    for key in ("config", "toolConfig"):
        if isinstance(body.get(key), dict):
            settings = body[key] | settings
    system = _first_value(settings, _SYSTEM_KEYS) or pydantic_ai.instructions_in(_as_list(items))
    return Request(_as_list(items), _system_message(system), _first_value(settings, ("tools", "functions")))


def _first_value(fields: Fields, keys: tuple[str, ...]) -> Any:
    """Return the first value under these keys that is not empty, or None."""
    return next((fields[key] for key in keys if fields.get(key)), None)


def _system_message(prompt: Any) -> list[Fields]:
    """Convert a system prompt in any provider's format to a list of one message, or of none if it is empty."""
    if isinstance(prompt, dict) and gemini.recognises(prompt):
        prompt = gemini.turn_of(prompt)["content"]
    texts = [block_text(block) for block in _as_list(prompt or []) if isinstance(block, str | dict)]
    text = "\n".join(filter(None, texts))
    return [{"role": "system", "content": text}] if text else []


def _runs_in(batch: Fields) -> list[Fields]:
    """Return a batch's runs. LangSmith's client posts a run when it starts, and patches its outputs in when it ends."""
    runs = {run.get("id", position): run for position, run in enumerate(batch["post"])}
    last = next(reversed(runs), None)
    for patch in batch.get("patch") or ():
        runs.setdefault(patch.get("id", last), patch).update({key: value for key, value in patch.items() if value})
    return list(runs.values())


def _longest_run(runs: list[Fields], source: Source) -> Request:
    """Read the run or child run with the most messages, since a trace's runs repeat each other. Note the others."""
    pending = list(runs)
    found = []
    for run in pending:
        pending += run.get("child_runs") or ()
        found.append((run, _read_run(run, source)))
    if not found:
        return Request([])
    chosen, request = max(found, key=lambda pair: len(pair[1].items))
    for run, _ in found:
        if run is not chosen:
            source.note("left out a run, because only the one with the most messages is read", run)
    return request


def _read_run(run: Fields, source: Source) -> Request:
    """Read a LangSmith run's inputs and outputs as one conversation.

    Outputs that hold a user's message are taken as the whole of it. A side with no message is noted in `source`.
    """
    request = _read_request_body(run.get("inputs") or {}, source)
    if request.items and isinstance(request.items[0], list) and not chat.is_pair(request.items[0]):
        # A LangChain model's run lists its prompts, and has one.
        request.items = [item for prompt in request.items for item in prompt]
    parameters = (run.get("extra") or {}).get("invocation_params") or {}
    request.tools = request.tools or parameters.get("tools")
    outputs = run.get("outputs") or {}
    replies = _replies_in(outputs)
    if outputs and request.items and not replies:
        source.note("left out a run's outputs, which hold no message", outputs)
    # A graph returns the whole thread, and a model or a node only what it adds.
    is_whole = any(map(chat.is_from_user, replies))
    if replies and not is_whole and not request.items:
        source.note("left out a run's inputs, which hold no message", run)
    request.items = replies if is_whole else [*request.items, *replies]
    return request


def _replies_in(outputs: Fields) -> list[Any]:
    """Return the messages in a run's outputs, in any provider's format."""
    match outputs:
        case {"messages": list(items)} | {"output": list(items)}:  # LangGraph, OpenAI Responses
            return items
        case {"generations": [[{"message": reply}, *_], *_]} | {"generations": [{"message": reply}, *_]}:  # LangChain
            return [reply]
        case {"choices": [{"message": reply}, *_]} | {"candidates": [{"content": reply}, *_]}:  # OpenAI, Gemini
            return [reply]
        case {"output": {"message": reply}} | {"message": dict(reply)}:  # Bedrock, Anthropic
            return [reply]
        case {"role": _}:
            return [outputs]
    return []
