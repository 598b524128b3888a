"""Files for the commands to read."""

import json
import re
from pathlib import Path

from langchain_core.messages import convert_to_openai_messages


def saved(messages, path="talk.json", **beside):
    """LangChain messages, written as an OpenAI request."""
    Path(path).write_text(json.dumps({"messages": convert_to_openai_messages(messages), **beside}, indent=1))
    return path


def data_in(page):
    """What a report's script is given."""
    return json.loads(re.search(r'id="data">(.*?)</script>', Path(page).read_text("utf-8"), re.DOTALL)[1])
