"""Random conversations that hold each provider's own blocks, in the shapes that its SDK's types give them.

An episode is a few replies. Blocks that the provider takes only together carry the same `link<number>`.
"""

import json
import re
from base64 import b64encode
from dataclasses import dataclass
from itertools import count
from random import Random

LINK = re.compile(r"link\d+")
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
_WORDS = ("crate", "shelf", "aisle", "label", "was", "moved", "counted", "behind", "the", "empty", "dock", "again")


@dataclass
class Step:
    blocks: list
    answer: object = None
    """The user's next message, if the reply asks for a particular one."""


class Script:
    """`scale` multiplies the length of every text."""

    def __init__(self, seed, scale=1):
        self.random, self.scale = Random(seed), scale
        self.ciphertexts = []
        self._numbers = count(100)

    def steps(self, rounds=1):
        """Every kind of episode so many times, in any order, and a last answer."""
        episodes = self.episodes() * rounds
        self.random.shuffle(episodes)
        return [*(step for episode in episodes for step in episode()), *self.answer()]

    def episodes(self):
        return [self.work, self.work, self.work, self.answer]

    def work(self):
        return [self.reply(*self.calls())]

    def answer(self):
        return [self.reply(self.text())]

    def reply(self, *blocks):
        return Step([*self.thought(), *blocks])

    def calls(self):
        return [self.call() for _ in range(self.random.choice([1, 1, 2, 3]))]

    def ending(self):
        """A reply that has used a server's tool may go on working, or end its turn."""
        return self.calls() if self.random.random() < 0.6 else [self.text()]

    def arguments(self):
        return {"number": next(self._numbers), "tokens": self.scale * self.random.choice([30, 200, 600])}

    def id(self, prefix):
        return f"{prefix}_{next(self._numbers)}"

    def link(self):
        return f"link{next(self._numbers)}"

    def words(self, most=12):
        return " ".join(self.random.choices(_WORDS, k=self.random.randint(3, most))) + "."

    def prose(self):
        return "\n".join(self.words() for _ in range(self.scale * self.random.choice([1, 10, 40])))

    def ciphertext(self, most=30):
        size = 3 * self.random.randint(20, most)
        self.ciphertexts.append(b64encode(self.random.randbytes(size)).decode())
        return self.ciphertexts[-1]

    def sealed_prose(self):
        return self.ciphertext(300 * self.scale)


class AnthropicScript(Script):
    def episodes(self):
        own = [self.search, self.fetch, self.mcp, self.advice, self.unknown, self.program, self.search_beside_a_call]
        return [*super().episodes(), *own]

    def thought(self):
        if self.random.random() < 0.3:
            return [{"type": "redacted_thinking", "data": self.ciphertext()}]
        return [{"type": "thinking", "thinking": self.words(), "signature": self.ciphertext()}]

    def text(self):
        return {"type": "text", "text": self.prose()}

    def call(self):
        return {"type": "tool_use", "id": self.id("call"), "name": "read", "input": self.arguments()}

    def _server_tool(self, name, content):
        link = f"srvtoolu_{self.link()}"
        use = {"type": "server_tool_use", "id": link, "name": name, "input": {"query": self.words()}}
        return use, {"type": f"{name}_tool_result", "tool_use_id": link, "content": content}

    def _search(self):
        use, result = self._server_tool("web_search", [])
        page = {"type": "web_search_result", "url": f"https://example.com/{use['id']}", "title": "Shelves"}
        return use, result | {"content": [page | {"encrypted_content": self.sealed_prose()} for _ in range(3)]}

    def search(self):
        use, result = self._search()
        citation = {
            "type": "web_search_result_location",
            "url": f"https://example.com/{use['id']}",
            "title": "Shelves",
            "cited_text": self.words(),
            "encrypted_index": self.ciphertext(),
        }
        cited = self.text() | {"citations": [citation]}
        # A later reply may cite the search too.
        return [self.reply(use, result, cited, *self.ending()), self.reply(cited, *self.ending())]

    def fetch(self):
        document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": self.prose()}}
        page = {"type": "web_fetch_result", "url": "https://example.com/aisles", "content": document}
        return [self.reply(*self._server_tool("web_fetch", page), *self.ending())]

    def mcp(self):
        link = f"mcptoolu_{self.link()}"
        use = {"type": "mcp_tool_use", "id": link, "name": "stock", "server_name": "depot", "input": {}}
        result = {"type": "mcp_tool_result", "tool_use_id": link, "is_error": False, "content": [self.text()]}
        return [self.reply(use, result, *self.ending())]

    def advice(self):
        content = {"type": "advisor_redacted_result", "encrypted_content": self.sealed_prose()}
        return [self.reply(*self._server_tool("advisor", content), *self.ending())]

    def unknown(self):
        return [self.reply({"type": "not_yet_invented", "state": self.ciphertext()}, *self.ending())]

    def program(self):
        """Code on the server calls our tool twice, so its result comes two replies after its start."""
        output = {"type": "encrypted_code_execution_result", "content": [], "return_code": 0, "stderr": ""}
        use, result = self._server_tool("code_execution", output | {"encrypted_stdout": self.sealed_prose()})
        caller = {"caller": {"type": "code_execution_20250825", "tool_id": use["id"]}}
        return [self.reply(use, self.call() | caller), Step([self.call() | caller]), Step([result, *self.ending()])]

    def search_beside_a_call(self):
        """The server runs its own tool only after ours has answered."""
        use, result = self._search()
        return [self.reply(use, self.call()), Step([result, *self.ending()])]


class BedrockScript(Script):
    def episodes(self):
        return [*super().episodes(), self.work, self.grounding, self.grounding, self.citation]

    def thought(self):
        if self.random.random() < 0.3:
            return [{"reasoningContent": {"redactedContent": self.ciphertext()}}]
        return [{"reasoningContent": {"reasoningText": {"text": self.words(), "signature": self.ciphertext()}}}]

    def text(self):
        return {"text": self.prose()}

    def call(self):
        return {"toolUse": {"toolUseId": self.id("call"), "name": "read", "input": self.arguments()}}

    def grounding(self):
        link = {"toolUseId": f"tooluse_{self.link()}"}
        use = link | {"type": "server_tool_use", "name": "nova_grounding", "input": {"query": self.words()}}
        result = link | {"type": "nova_grounding_result", "status": "success", "content": [self.text()]}
        return [self.reply({"toolUse": use}, {"toolResult": result}, *self.ending())]

    def citation(self):
        citation = {"sourceContent": [{"text": self.words()}], "location": {"web": {"url": "https://example.com"}}}
        return [self.reply({"citationsContent": {"content": [self.text()], "citations": [citation]}})]


class ChatScript(Script):
    """Chat Completions has no blocks of its own."""

    def episodes(self):
        return super().episodes() * 2

    def thought(self):
        return []

    def text(self):
        return {"type": "text", "text": self.prose()}

    def call(self):
        function = {"name": "read", "arguments": json.dumps(self.arguments())}
        return {"type": "function", "id": self.id("call"), "function": function}


class ResponsesScript(Script):
    def episodes(self):
        own = [self.search, self.code, self.image, self.custom, self.approval, self.patch]
        return [*super().episodes(), *own]

    def reply(self, *items):
        """A reasoning item and the item after it come back together, or without their ids."""
        link = self.link()
        summary = [{"type": "summary_text", "text": self.words()}]
        thought = {"type": "reasoning", "id": f"rs_{link}", "summary": summary, "encrypted_content": self.ciphertext()}
        return Step([thought, items[0] | {"id": f"{items[0]['id']}_{link}"}, *items[1:]])

    def _item(self, kind, prefix, **fields):
        return {"type": kind, "id": self.id(prefix), "status": "completed", **fields}

    def text(self):
        content = [{"type": "output_text", "text": self.prose(), "annotations": []}]
        return self._item("message", "msg", role="assistant", content=content)

    def call(self):
        arguments = json.dumps(self.arguments())
        return self._item("function_call", "fc", call_id=self.id("call"), name="read", arguments=arguments)

    def search(self):
        search = self._item("web_search_call", "ws", action={"type": "search", "query": self.words()})
        return [self.reply(search, *self.ending())]

    def code(self):
        outputs = [{"type": "logs", "logs": self.prose()}]
        run = self._item("code_interpreter_call", "ci", container_id="cntr_1", code=self.prose(), outputs=outputs)
        return [self.reply(run, *self.ending())]

    def image(self):
        return [self.reply(self._item("image_generation_call", "ig", result=PIXEL, output_format="png"), self.text())]

    def custom(self):
        return [
            self.reply(self._item("custom_tool_call", "ctc", call_id=self.id("call"), name="echo", input=self.prose()))
        ]

    def approval(self):
        """The request, the user's approval and the call are three messages."""
        tool = {"server_label": "depot", "name": "stock", "arguments": "{}"}
        asking = self.reply(self.text())
        request = {"type": "mcp_approval_request", "id": f"mcpr_{self.link()}", **tool}
        approval = {"type": "mcp_approval_response", "approval_request_id": request["id"], "approve": True}
        call = self._item("mcp_call", "mcp", approval_request_id=request["id"], output=self.prose(), **tool)
        return [Step([*asking.blocks, request], [approval]), Step([call, *self.ending()])]

    def patch(self):
        """The application answers in a user message."""
        link = f"patch_{self.link()}"
        operation = {"type": "create_file", "path": "shelves.txt", "diff": self.prose()}
        call = self._item("apply_patch_call", "apc", call_id=link, operation=operation)
        output = {"type": "apply_patch_call_output", "call_id": link, "status": "completed"}
        return [Step([call], [output]), *self.answer()]


class GeminiScript(Script):
    def episodes(self):
        return [*super().episodes(), self.work, self.code, self.search, self.image]

    def reply(self, *parts):
        """The first call has the signature, or else the last part."""
        calls = [part for part in parts if "functionCall" in part]
        signed = calls[0] if calls else parts[-1]
        signed["thoughtSignature"] = self.ciphertext()
        return super().reply(*parts)

    def thought(self):
        return [{"text": self.words(), "thought": True}]

    def text(self):
        return {"text": self.prose()}

    def call(self):
        return {"functionCall": {"name": "read", "args": self.arguments()}}

    def code(self):
        link = self.link()
        code = {"executableCode": {"language": "PYTHON", "code": f"print(open('{link}').read())"}}
        result = {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": f"{link}\n{self.prose()}"}}
        return [self.reply(code, result, *self.ending())]

    def search(self):
        tool = {"id": self.link(), "toolType": "GOOGLE_SEARCH_WEB"}
        call = {"toolCall": tool | {"args": {"queries": [self.words()]}}, "thoughtSignature": self.ciphertext()}
        result = {"toolResponse": tool | {"response": {"text": self.prose()}}, "thoughtSignature": self.ciphertext()}
        return [self.reply(call, result, *self.ending())]

    def image(self):
        return [self.reply(self.text(), {"inlineData": {"mimeType": "image/png", "data": PIXEL}})]
