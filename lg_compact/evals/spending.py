"""Estimate what an evaluation will spend, by a dry run of it that calls no model.

The dry run uses the saved replies, and a placeholder of the usual length for each reply that is missing. So it makes
the same requests as the real run, as far as those do not depend on what the model will write.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from langchain_core.messages import AIMessage

from lg_compact.core.tokens.bill import Charges
from lg_compact.core.tokens.estimate import estimate_text
from lg_compact.evals.evaluation import Evaluation, Progress
from lg_compact.evals.meter import tokens_in
from lg_compact.evals.placeholders import is_search, placeholder_for
from lg_compact.evals.replies import Replies, Request, SavedReply
from lg_compact.evals.scenario import Scenario
from lg_compact.evals.setups import AnySetup

_TOOL_CALL_TOKENS = 30
_SEARCH_RESULT_TOKENS = 1000


@dataclass
class Estimate:
    """The requests that have no saved reply."""

    requests: list[Charges] = field(default_factory=list)
    """Those that write questions and summaries, ask from the view, and grade."""
    searches: list[Charges] = field(default_factory=list)
    """Those that search for one answer each. A search is made only if the model cannot answer from the view."""


def estimate_spending(
    evaluation: Evaluation,
    scenarios: Sequence[Scenario],
    setups: Sequence[AnySetup],
    question_count: int,
    progress: Progress,
) -> Estimate:
    """Estimate the requests that comparing these setups will send, without hidden reasoning or a provider's cache.

    `question_count` questions will be written for each scenario that has none.
    """
    replies = _DryRunReplies(evaluation.replies)
    dry_run = evaluation.with_replies(replies, progress)
    if dry_run.model and question_count:
        written = dry_run.write_questions([each for each in scenarios if not each.facts], question_count)
        scenarios = [*(each for each in scenarios if each.facts), *written]
    dry_run.compare(scenarios, setups)
    return replies.estimate


class _DryRunReplies(Replies):
    """A copy of the saved replies that answers any other request with a placeholder, and prices that request."""

    def __init__(self, real: Replies) -> None:
        super().__init__()
        self.saved = dict(real.saved)
        self.estimate = Estimate()

    def claim(self, request: Request) -> SavedReply:
        """Return the saved reply, or else a placeholder, whose request is added to the estimate."""
        saved = super().claim(request)
        if saved is not None:
            return saved
        try:
            text = placeholder_for(request)
            self._add_to_estimate(request, estimate_text(text))
            self.saved[request.key] = SavedReply(key=request.key, began=0, ended=0, reply=AIMessage(text))
        finally:
            self.release(request)
        return self.saved[request.key]

    def _add_to_estimate(self, request: Request, reply_tokens: int) -> None:
        """Price a request, and add it to the estimate's searches or to its other requests."""

        def price(prompt: int, reply: int) -> Charges:
            return Charges.of(prompt, 0, reply, request.prices, written=0)

        prompt_tokens = tokens_in(request.messages, request.tools or ())
        if is_search(request):  # a tool call, and then the answer from its result
            tool_call = price(prompt_tokens, _TOOL_CALL_TOKENS)
            self.estimate.searches.append(tool_call + price(prompt_tokens + _SEARCH_RESULT_TOKENS, reply_tokens))
        else:
            self.estimate.requests.append(price(prompt_tokens, reply_tokens))
