"""A whole reply as the events in which each provider streams it."""

import json
import struct
from zlib import crc32

from tests.support.providers.base import Answer


def server_sent(events):
    names = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
    text = "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True))
    return Answer(200, text, {"Content-Type": "text/event-stream"})


def anthropic(reply):
    events = [{"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}]
    for index, block in enumerate(reply["content"]):
        start, deltas = _anthropic_parts(block)
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    events += [{"type": "message_delta", "delta": ending, "usage": reply["usage"]}, {"type": "message_stop"}]
    return server_sent(events)


def _anthropic_parts(block):
    if block["type"] == "text":
        citations = [{"type": "citations_delta", "citation": each} for each in block.get("citations", ())]
        return {"type": "text", "text": ""}, [*citations, {"type": "text_delta", "text": block["text"]}]
    if block["type"] == "thinking":
        deltas = [{"type": f"{field}_delta", field: block[field]} for field in ("thinking", "signature")]
        return {"type": "thinking", "thinking": "", "signature": ""}, deltas
    if "input" in block:
        return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
    return block, []


def chat(reply):
    (choice,) = reply["choices"]
    delta = dict(choice["message"])
    if "tool_calls" in delta:
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(delta["tool_calls"])]
    return server_sent([reply | {"choices": [{"index": 0, "delta": delta, "finish_reason": choice["finish_reason"]}]}])


def responses(reply):
    events = [{"type": "response.created", "response": reply | {"output": [], "status": "in_progress"}}]
    for index, item in enumerate(reply["output"]):
        start, deltas = _responses_parts(item)
        place = {"output_index": index, "item_id": item["id"]}
        events.append({"type": "response.output_item.added", "item": start} | place)
        events += [delta | place for delta in deltas]
        events.append({"type": "response.output_item.done", "item": item} | place)
    return server_sent([*events, {"type": "response.completed", "response": reply}])


def _responses_parts(item):
    if item["type"] == "message":
        delta = {"type": "response.output_text.delta", "content_index": 0, "delta": item["content"][0]["text"]}
        return item | {"content": []}, [delta]
    if item["type"] == "function_call":
        delta = {"type": "response.function_call_arguments.delta", "delta": item["arguments"]}
        return item | {"arguments": ""}, [delta]
    if item["type"] == "reasoning":
        part = {"type": "response.reasoning_summary_part.added", "part": {"type": "summary_text", "text": ""}}
        delta = {"type": "response.reasoning_summary_text.delta", "delta": item["summary"][0]["text"]}
        return item | {"summary": []}, [part | {"summary_index": 0}, delta | {"summary_index": 0}]
    return item, []


def gemini(reply):
    return server_sent([reply])


def bedrock(reply):
    events = [("messageStart", {"role": "assistant"})]
    for index, block in enumerate(reply["output"]["message"]["content"]):
        place = {"contentBlockIndex": index}
        start, deltas = _bedrock_parts(block)
        events += [("contentBlockStart", place | {"start": start})] if start else []
        events += [("contentBlockDelta", place | {"delta": delta}) for delta in deltas]
        events.append(("contentBlockStop", place))
    events.append(("messageStop", {"stopReason": reply["stopReason"]}))
    events.append(("metadata", {"usage": reply["usage"], "metrics": reply["metrics"]}))
    return Answer(200, b"".join(_frame(*event) for event in events))


def _bedrock_parts(block):
    match block:
        case {"toolUse": {"input": arguments, **start}}:
            return {"toolUse": start}, [{"toolUse": {"input": json.dumps(arguments)}}]
        case {"toolResult": {"content": content, **start}}:
            return {"toolResult": start}, [{"toolResult": content}]
        case {"reasoningContent": {"reasoningText": thought}}:
            return None, [{"reasoningContent": {field: value}} for field, value in thought.items()]
        case {"citationsContent": cited}:
            return None, [*cited["content"], *({"citation": each} for each in cited["citations"])]
    return None, [block]


def _frame(name, payload):
    """One message of AWS's binary event stream. 7 marks a header as a string."""
    named = {b":message-type": b"event", b":event-type": name.encode()}
    headers = b"".join(bytes([len(key)]) + key + struct.pack("!BH", 7, len(text)) + text for key, text in named.items())
    body = json.dumps(payload).encode()
    lengths = struct.pack("!II", 16 + len(headers) + len(body), len(headers))
    message = lengths + struct.pack("!I", crc32(lengths)) + headers + body
    return message + struct.pack("!I", crc32(message))
