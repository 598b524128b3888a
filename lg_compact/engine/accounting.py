"""Records each call in the thread's bill and in the statistics.

Tokens are those that the provider reports, or our own count where it reports none. The same call without compaction
would have been larger by what the view had left out. Its prompt would have extended the last one, so it is taken to
be cached that far whenever the provider's cache is seen to be warm.
"""

from langchain_core.messages import AIMessage

from lg_compact.core.tokens.bill import Bill, Charges
from lg_compact.core.tokens.estimate import estimate_message
from lg_compact.engine.call import Call
from lg_compact.providers.replies import charges_for


def bill_reply(call: Call, reply: AIMessage) -> None:
    """Bill the ledger's last call, which this reply answers, unless it is already billed.

    With no reported usage it is estimated. What the call would have cost without compaction is billed beside it.
    """
    last, bill = call.ledger.last_call, call.ledger.bill
    if not last or last.is_entered:
        return
    prices = call.backend.prices
    estimate = Charges.of(last.usage.tokens, 0, estimate_message(reply), prices, written=0)
    agent = uncompacted = charges_for(reply, prices) or estimate
    whole = agent.prompt_tokens + last.tokens_left_out
    if last.tokens_left_out:
        # A compaction spoils the cache, and without it there would have been none.
        is_warm = agent.cached_tokens > 0 or (last.follows_compaction and bill.agent.cached_tokens > 0)
        cached = min(whole, call.ledger.uncompacted_tokens) if is_warm else 0
        written = whole - cached if agent.written_tokens else 0
        uncompacted = Charges.of(whole - cached, cached, agent.output_tokens, prices, written)
    call.ledger = call.ledger.replace(last_call=last.replace(is_entered=True), uncompacted_tokens=whole)
    _add_to_bill(call, Bill(agent=agent, uncompacted=uncompacted))


def bill_summaries(call: Call) -> None:
    """Move the summarizer's charges that are not yet billed to the bill."""
    summarizer = call.context.summarizer
    if summarizer:
        _add_to_bill(call, Bill(summarizer=summarizer.spending.charges))
        summarizer.spending.charges = Charges()


def _add_to_bill(call: Call, bill: Bill) -> None:
    """Add to the thread's bill and to the engine's statistics."""
    call.charge(bill)
    call.engine.reporter.add_bill(bill)
