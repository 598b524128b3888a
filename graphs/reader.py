"""An agent that reads Python's language reference, which is larger than most local models' windows.

    AGENT_MODEL=ollama:qwen3:8b langgraph dev

LG_COMPACT_* variables give the settings. Summaries are cached in the server's own store unless they name a file.
"""

import os
from pydoc_data.topics import topics

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.tools import tool
from langgraph.config import get_store

from lg_compact import CompactionMiddleware, CompactionState, create_compacting_agent, load_settings

SECTIONS = sorted(topics)
PROMPT = f"You answer questions from Python's language reference, which has sections 0 to {len(SECTIONS) - 1}."


@tool
def read(number: int) -> str:
    """Read one section of the reference. They are in alphabetical order."""
    return topics[SECTIONS[number]] if 0 <= number < len(SECTIONS) else f"There is no section {number}."


model = init_chat_model(os.environ["AGENT_MODEL"])
settings = {"cache": get_store, "stream_events": True, **load_settings()}

agent = create_agent(
    model, [read], system_prompt=PROMPT, middleware=[CompactionMiddleware(**settings)], state_schema=CompactionState
)

# The same agent, with compaction as a node that Studio shows.
prebuilt = create_compacting_agent(model, [read], system_prompt=PROMPT, **settings)
