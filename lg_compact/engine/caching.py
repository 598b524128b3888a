"""Places cache markers on one call, and keeps the thread's record of how its cache has fared."""

import time
from dataclasses import replace

from langchain_core.messages import AIMessage

from lg_compact.core.history.messages import calls_of
from lg_compact.core.tokens.cache_policy import CacheHistory, CachePlan
from lg_compact.core.tokens.trigger import pays_before_a_pause
from lg_compact.engine.call import Call
from lg_compact.engine.intercept import ModelCall
from lg_compact.providers.caching import CacheRules
from lg_compact.providers.replies import charges_for


class CacheMarkers:
    """The markers of one call, and of a summary request on top of its prompt."""

    def __init__(self, rules: CacheRules, history: CacheHistory) -> None:
        self._rules, self._history = rules, history
        self._plan, self._sent_at = CachePlan(), 0.0

    def mark_agent_call(self, outgoing: ModelCall, call: Call) -> ModelCall:
        """Return the agent's request with the markers that are likely to pay, and keep the plan for `record`."""
        self._sent_at = time.time()
        self._plan = self._history.plan(self._sent_at, self._rules.lifetime, answers_user=_answers_user(call))
        last = call.ledger.last_call
        if not call.is_warm or (last and last.follows_compaction):
            self._plan = replace(self._plan, read=False)
        return self._apply_markers(outgoing, self._plan)

    def mark_summary_request(self, outgoing: ModelCall) -> ModelCall:
        """Return a summary request marked to read the cache but not write it, since its prompt will be replaced."""
        has_no_history = not self._history.sent_at
        is_warm = has_no_history or self._history.is_warm(time.time(), self._rules.lifetime)
        return self._apply_markers(outgoing, CachePlan(system=is_warm, read=is_warm))

    def record(self, call: Call, reply: AIMessage) -> None:
        """Add the call and the usage that its reply reports to the ledger's history."""
        charges = charges_for(reply, call.backend.prices)
        history = self._history.after(
            self._plan, charges, self._sent_at, self._rules.lifetime, answers_user=_answers_user(call)
        )
        call.ledger = call.ledger.replace(cache_history=history)

    def should_compact_before_pause(self, call: Call, reply: AIMessage) -> bool:
        """Return whether this reply ends a turn, and the user is likely to let a large cached prompt expire."""
        if calls_of(reply) or not (self._plan.read and call.expects_pause):
            return False
        standing = call.context.budget.fixed + call.ledger.task_tokens
        return pays_before_a_pause(call.tokens, standing, call.backend.prices)

    def _apply_markers(self, outgoing: ModelCall, plan: CachePlan) -> ModelCall:
        """Return the model call with cache markers at the places that `plan` names."""
        marked = self._rules.mark(plan, outgoing.messages, outgoing.options, outgoing.model)
        return ModelCall(outgoing.model, marked.messages, outgoing.config, marked.options)


def _answers_user(call: Call) -> bool:
    """Tell whether the call follows a user's message rather than a tool's result."""
    return call.transcript.roles[-1:] != ["tool"]
