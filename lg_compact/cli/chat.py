"""`lg-compact chat`: the prebuilt agent in a terminal.

Each turn is a task of its own, so Ctrl-C ends the turn and not the chat. The thread and the summaries are on disk as
soon as they exist, and whatever was finished before an interruption is not paid for again.
"""

import asyncio
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from lg_compact.cli.errors import EXPECTED, CommandError, explain
from lg_compact.cli.folder import Folder, attachment
from lg_compact.cli.models import explaining_model_errors, window_of
from lg_compact.cli.terminal import Status, brief, counted, err, meter, out, say
from lg_compact.core.history.messages import Block, blocks_of, encodable, text_of, to_json
from lg_compact.core.history.transcript import COMMAND_REPLY, Transcript
from lg_compact.core.tokens.estimate import estimate_message
from lg_compact.engine.commands import COMMAND
from lg_compact.graph.agent import create_compacting_agent
from lg_compact.graph.usage import aread_usage

_COMMANDS = {
    "/usage": "how full the window is",
    "/compact": "compact now",
    "/compact rules": "compact without the summarizer",
    "/attach FILE": "send a text, PDF, DOCX, XLSX or image file with the next message",
    "/help": "this list",
    "/exit": "leave, as Ctrl-D does. Ctrl-C stops a reply or a compaction",
}


@dataclass
class Chat:
    """A chat with one model on one stored thread."""

    model: BaseChatModel
    database: Path
    thread_id: str
    settings: dict[str, Any]
    system_prompt: str | None = None
    folder: Path | None = None
    meter: bool = True
    notices: bool = True
    _attached: list[Block] = field(default_factory=list)
    _line_is_open: bool = False

    def run(self, files: Sequence[Path] = ()) -> None:
        """Chat until the user leaves. `files` are attached to the first message.

        Creates the database and its folder if they are missing.
        """
        self._attached = [*map(attachment, files)]
        window = window_of(self.model, self.settings)
        self.database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with asyncio.Runner() as runner:
            resources = AsyncExitStack()
            try:
                agent = runner.run(self._open_agent(resources))
                say(f"The window is {window:,} tokens. /help lists the commands.", "dim")
                self._converse(partial(self._send, runner, agent))
            finally:
                runner.run(resources.aclose())
        say(f"Resume with: --thread {shlex.quote(self.thread_id)}", "dim")

    @property
    def _thread_config(self) -> RunnableConfig:
        return {"configurable": {"thread_id": self.thread_id}}

    async def _open_agent(self, resources: AsyncExitStack) -> Any:
        """Build the agent on the chat's database, and print a notice if the thread is being resumed."""
        saver = await resources.enter_async_context(AsyncSqliteSaver.from_conn_string(str(self.database)))
        agent = create_compacting_agent(
            self.model,
            Folder(self.folder).tools() if self.folder else [],
            system_prompt=self.system_prompt,
            checkpointer=saver,
            **{"cache": self.database, **self.settings, "stream_events": True},
        )
        state = await agent.aget_state(self._thread_config)
        messages = Transcript.of(state.values.get("messages", [])).messages
        if messages:
            ending = brief(text_of(messages[-1]), 70)
            say(f"Resumed {self.thread_id}, with {counted(len(messages), 'message')}. It ended: {ending}", "dim")
        return agent

    def _converse(self, send: Callable[[HumanMessage], None]) -> None:
        """Read lines and send them until `/exit` or the end of input.

        Ctrl-C or an expected error is printed, and ends only the turn.
        """
        read = _line_reader()
        while True:
            try:
                text = encodable(read()).strip()
            except KeyboardInterrupt:
                continue
            except EOFError:
                return
            if text.lower() in ("/exit", "/quit"):
                return
            try:
                message = self._message_for(text) if text else None
                if message:
                    send(message)
            except KeyboardInterrupt:
                say("Stopped. Your message and any finished summaries are saved.", "yellow")
            except EXPECTED as error:
                say(f"Error: {explain(error)}", "red", console=err)

    def _message_for(self, text: str) -> HumanMessage | None:
        """Return the message to send, moving any waiting attachments into it.

        Run `/attach` and `/help` here, and return None. Raise `CommandError` for an unknown command.
        """
        word, _, rest = text.partition(" ")
        if _is_agent_command(text):
            return HumanMessage(text)
        if word == "/attach" and rest:
            path = Path(rest.strip().strip("'\"")).expanduser()
            self._attached.append(attachment(path))
            say(f"{path.name} will go with your next message.", "dim")
        elif word == "/help":
            say("\n".join(f"{command:16}{meaning}" for command, meaning in _COMMANDS.items()))
        elif text.startswith("/") and text[1:].isalpha():
            raise CommandError(f"{text} {'needs a file' if word == '/attach' else 'is not a command'}. See /help.")
        else:
            message = HumanMessage([*self._attached, {"type": "text", "text": text}])
            self._attached = []
            only_text = all(isinstance(block, dict) and block["type"] == "text" for block in blocks_of(message))
            return HumanMessage(text_of(message)) if only_text else message
        return None

    def _send(self, runner: asyncio.Runner, agent: Any, message: HumanMessage) -> None:
        """Run one turn. After Ctrl-C, answer any slash command that was left open, and raise again."""
        try:
            runner.run(self._stream_turn(agent, message))
        except KeyboardInterrupt:
            runner.run(self._answer_interrupted_command(agent))
            raise

    async def _answer_interrupted_command(self, agent: Any) -> None:
        """Answer an interrupted slash command, which would otherwise reach the model as the user's words."""
        messages = (await agent.aget_state(self._thread_config)).values.get("messages", [])
        if messages and messages[-1].type == "human" and _is_agent_command(text_of(messages[-1])):
            answer = AIMessage("Stopped.", response_metadata={COMMAND_REPLY: "stopped"})
            await agent.aupdate_state(self._thread_config, {"messages": [answer]}, as_node="model")

    async def _stream_turn(self, agent: Any, message: HumanMessage) -> None:
        """Send one message, and print the reply and the compaction events as they arrive.

        Then print the meter if it is on, and after `/usage` the details and the bill.
        """
        status, reply = Status(meter=self.meter, notices=self.notices), None
        stream = agent.astream(
            {"messages": [message]}, self._thread_config, stream_mode=["custom", "messages", "updates"]
        )
        try:
            with explaining_model_errors(self.model), status:
                async for mode, item in stream:
                    if mode == "messages":
                        self._show_text(item[0], status)
                    elif mode == "custom":
                        self._end_line()
                        status.show(item)
                    elif "model" in item:
                        self._end_line()
                        reply = item["model"]["messages"][-1]
                        self._show_calls(reply)
                        status.resume()
        finally:
            self._end_line()
        if text_of(message).lower() in ("/usage", "/context-stats"):  # the graph's answer is fit for any customer
            usage = await aread_usage(agent, self._thread_config)
            say(f"{usage.meter.details}\n{usage.bill}" if usage.meter else str(usage.bill))
        if self.meter and status.usage and reply:  # the last prompt was counted before its reply existed
            tokens = status.usage["tokens"] + estimate_message(reply)
            out.print(meter({**status.usage, "tokens": tokens, "exact": False}))

    def _show_text(self, message: BaseMessage, status: Status) -> None:
        """Print a piece of the streamed reply, without ending the line."""
        if isinstance(message, AIMessage) and message.text:
            status.pause()
            say(message.text, end="")
            self._line_is_open = True

    def _show_calls(self, reply: AIMessage) -> None:
        """Print a line for each of the reply's tool calls, unless notices are off."""
        if not self.notices:
            return
        for call in reply.tool_calls:
            say(brief(f"→ {call['name']}({to_json(call['args'])})"), "dim")

    def _end_line(self) -> None:
        """End the line of streamed text, if one is open."""
        if self._line_is_open:
            say()
        self._line_is_open = False


def _is_agent_command(text: str) -> bool:
    """Tell whether the text is a slash command that the agent answers, such as `/compact`."""
    return COMMAND.fullmatch(text) is not None


def _line_reader() -> Callable[[], str]:
    """Return a function that reads the user's next message."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return input
    from prompt_toolkit import PromptSession  # for editing, history and pastes of several lines

    return partial(PromptSession[str]().prompt, "\n> ")
