"""Deferred tools count as far as the model reads them."""

import pytest
from langchain_core.messages import AIMessage, ToolMessage

from lg_compact.providers.deferred import counted_tools


def function(name, **marks):
    definition = {"name": name, "description": f"Use {name}.", "parameters": {"type": "object"}}
    return {"type": "function", "function": definition, **marks}


PLAIN, MOOR, SAIL = function("read"), function("moor", defer_loading=True), function("sail", defer_loading=True)
REFERENCE = {"type": "tool_reference", "tool_name": "sail"}
FOUND = {"type": "tool_search_tool_result", "content": {"tool_references": [REFERENCE]}}


@pytest.mark.parametrize("message", [AIMessage([FOUND]), ToolMessage([REFERENCE], tool_call_id="a")])
def test_claude_reads_only_those_that_a_message_in_view_refers_to(message):
    assert counted_tools([PLAIN, MOOR, SAIL]) == [PLAIN]
    assert counted_tools([PLAIN, MOOR, SAIL], [message]) == [PLAIN, SAIL]


def test_openai_shows_a_functions_heading_and_a_namespaces_own():
    search = {"type": "tool_search"}
    namespace = {"type": "namespace", "name": "harbour", "description": "Boats.", "tools": [PLAIN, SAIL]}
    heading = {"type": "function", "function": {"name": "moor", "description": "Use moor."}}
    assert counted_tools([search, MOOR, namespace]) == [search, heading, namespace | {"tools": [PLAIN]}]
    assert counted_tools([PLAIN, MOOR], family="openai") == [PLAIN, heading]


def test_other_providers_read_them_all():
    assert counted_tools([PLAIN, MOOR], family="gemini") == [PLAIN, MOOR]
