"""Reading a report's steps back, to set them beside a model's real requests."""

from lg_compact.cli.readable import readable
from tests.cli.samples import data_in


def views_in(page):
    """The text of each message of each step's view."""
    data = data_in(page)

    def text(step, entry):
        if isinstance(entry, int):
            return data["messages"][data["transcripts"][step["transcript"][0]][entry]]["text"]
        return "".join(data["texts"][part[0]] for part in entry["parts"])

    return [[text(step, entry) for entry in data["runs"][step["view"][0]][: step["view"][1]]] for step in data["steps"]]


def sent(requests):
    """The same for real requests, without the system prompt that they begin with."""
    return [[readable(message) for message in request[1:]] for request in requests]
