"""Quote the hidden part of the dialogue: the user's open messages, and the replies that they answer."""

from collections.abc import Collection, Sequence
from functools import partial

from lg_compact.core.context import Context
from lg_compact.core.cutting.cuts import Pointer, cut_text
from lg_compact.core.history.ledger import Ledger, Placed
from lg_compact.core.history.messages import speaker, text_of, without_inline_thinking
from lg_compact.core.memory.replies import is_plan, question_before
from lg_compact.core.memory.user_words import UserWords, verdict_of
from lg_compact.core.quoting import quoted
from lg_compact.core.view import carried_request

_HEADER = "Any request or rule below holds until it is done or withdrawn."
_GAP_NOTICE = "(The user said more here, which may have changed the above.)"
_MIN_CUT_TOKENS = 60
# A longer message has a subject of its own, and is understood without the reply before it.
_MAX_ANSWER_TOKENS = 400
_MAX_PLAN_TOKENS = 5000


def open_messages(context: Context, placed: Sequence[Placed]) -> list[int]:
    """Return the positions of the user's messages that still apply, by the newest verdict in this log."""
    return UserWords(context.memory_source).still_open(verdict_of(placed), context.budget)


def hidden_task(context: Context, placed: Sequence[Placed], stop: int) -> list[int]:
    """Return the positions of the user's open messages that memory must quote if all before `stop` is hidden."""
    transcript = context.transcript
    request = carried_request(transcript, range(transcript.start, stop))
    return [at for at in open_messages(context, placed) if at < stop and at not in request]


def task_tokens(context: Context, ledger: Ledger, placed: Sequence[Placed]) -> int:
    """Estimate the tokens of the user's request, plus the earlier open messages if they exceed memory's usual budget.

    The next verdict is likely to retire most of the messages that are still in view, so only the longest counts.
    """
    transcript = context.transcript
    covered, request = ledger.hidden(transcript).stop, transcript.request()
    sizes = {at: context.guess(ledger, [at]) for at in open_messages(context, placed) if at not in request}
    already_quoted = sum(size for at, size in sizes.items() if at < covered)
    longest_in_view = max((size for at, size in sizes.items() if at >= covered), default=0)
    earlier = already_quoted + longest_in_view
    extra = min(earlier, context.budget.task) if earlier > context.budget.user_words else 0
    return context.guess(ledger, request) + extra


class Dialogue:
    """Collects the quotations for one memory block. `gone` holds the positions that appear nowhere else in the view."""

    def __init__(self, context: Context, ledger: Ledger, gone: Collection[int]) -> None:
        self._context, self._ledger, self._gone = context, ledger, set(gone)
        self._transcript = context.memory_source
        self._words = UserWords(self._transcript)
        self._verdict = verdict_of(ledger.placed(context.transcript))
        self.still_open = self._words.still_open(self._verdict, context.budget)
        self.recent = self._words.recent(self._verdict, context.budget)
        self.quotes: dict[int, str] = {}

    def quote_user(self, tokens: int) -> int:
        """Quote the open messages that fit whole, then cut the next one to fit. Return the tokens that are left."""
        wanted = [at for at in self.still_open if at in self._gone]
        for position in wanted:
            tokens -= self._add_whole(position, tokens)
        too_long = [at for at in wanted if at not in self.quotes]
        if too_long:
            tokens -= self._add_cut(too_long[0], tokens)
        return tokens

    def quote_replies(self, tokens: int) -> None:
        """Quote the reply that the user is answering, the plans that they approved, and the questions put to them."""
        transcript = self._transcript
        answers = [at for at in self.still_open if at in self.quotes or at not in self._gone]
        answers = [at for at in answers if not self._words.is_routine(at)]
        latest = next((at for at in answers if transcript.roles[at] == "user"), None)
        reply = None if latest is None else self._reply_before(transcript.round_start(latest))
        if reply is not None:
            tokens -= self._add_whole(reply, tokens) or self._add_cut(reply, tokens)

        tokens = min(tokens, _MAX_PLAN_TOKENS)
        replies = (self._reply_before(at) for at in answers)
        plans = [at for at in replies if at is not None and transcript.derived(at, is_plan)]
        # Later lists are often progress reports on the first, so the first goes before all but the newest.
        for position in (*plans[:1], *plans[-1:], *plans):
            tokens -= self._add_whole(position, tokens)

        for position in answers:
            asked_at, question = self._question_position(position), question_before(transcript, position)
            if question and asked_at in self._gone and position in self.quotes:
                tokens -= self._add_question(position, asked_at, question, tokens)

    def lines(self, others: dict[int, str]) -> list[str]:
        """Return the quotations in order, together with `others`, and a mark where the user's words are left out.

        There is no mark for a message that the summarizer has already judged.
        """
        quotes = self.quotes | others
        spoken = self._words.newest_first(len(self._transcript))
        missing = {at for at in spoken if at in self._gone and at not in quotes and at >= self._verdict.judged}
        lines = [_HEADER] if any(at in self.quotes for at in self.still_open) else []
        for position in sorted({*quotes, *missing}):
            if position in quotes:
                lines.append(quotes[position])
            elif lines and lines[-1] not in (_HEADER, _GAP_NOTICE):
                lines.append(_GAP_NOTICE)
        return lines

    def _reply_before(self, answer: int) -> int | None:
        """Return the position of the hidden reply that a short user message answers, or None if there is none."""
        transcript, reply = self._transcript, answer - 1
        if reply not in self._gone or (transcript.roles[reply], transcript.roles[answer]) != ("assistant", "user"):
            return None
        is_short = self._context.sizer.estimate(transcript.messages[answer]) <= _MAX_ANSWER_TOKENS
        return reply if is_short and self._text_without_reasoning(reply).strip() else None

    def _question_position(self, answer: int) -> int:
        """Return the position of the message that `answer` responds to: the one before it, or the interrupted call."""
        return self._transcript.round_start(answer) if self._transcript.roles[answer] == "tool" else answer - 1

    def _add_whole(self, position: int, tokens: int) -> int:
        """Quote a message, and return the tokens that this took: 0 if it does not fit or is already quoted."""
        element = self._said_element(position, self._text_without_reasoning(position))
        if position in self.quotes or self._context.sizer.exceeds(element, tokens):
            return 0
        self.quotes[position] = element
        return self._context.sizer.count_text(element)

    def _add_cut(self, position: int, tokens: int) -> int:
        """Quote the start and end of a message in `tokens`. Return the tokens that this took: all, or 0 if too few."""
        if tokens < _MIN_CUT_TOKENS:
            return 0
        text = self._text_without_reasoning(position)
        pointer = Pointer(self._transcript.refs[position], self._ledger.recall_tool)
        _, cut = self._context.sizer.fit(partial(cut_text, text, pointer=pointer), tokens, len(text))
        self.quotes[position] = self._said_element(position, cut)
        return tokens

    def _add_question(self, answer: int, asked_at: int, question: str, tokens: int) -> int:
        """Put a question before its quoted answer. Return its tokens: 0 if it does not fit or is already quoted."""
        element = self._said_element(asked_at, question)
        if asked_at in self.quotes or self._context.sizer.exceeds(element, tokens):
            return 0
        self.quotes[answer] = f"{element}\n{self.quotes[answer]}"
        return self._context.sizer.count_text(element)

    def _text_without_reasoning(self, position: int) -> str:
        return text_of(without_inline_thinking(self._transcript.messages[position]))

    def _said_element(self, position: int, text: str) -> str:
        """Wrap text in a `<said>` element with the speaker and ref of the message at `position`."""
        transcript = self._transcript
        return quoted("said", text, by=speaker(transcript.messages[position]), ref=transcript.refs[position])
