"""Plans a compaction: finds the newest messages, and asks the strategy what to hide."""

from typing import Any

from lg_compact.core.context import Context
from lg_compact.core.events import warning
from lg_compact.core.flow import Flow
from lg_compact.core.history.ledger import Ledger
from lg_compact.core.history.partners import exchange_start
from lg_compact.core.history.transcript import Transcript
from lg_compact.core.strategies import History, Plan, Strategy, name_of


def newest_start(transcript: Transcript, covered: int) -> int:
    """Return the position at which the newest round begins.

    If it continues a server's program or an approval, that counts as part of it. `covered` is where the log ends.
    """
    start = transcript.round_start(len(transcript) - 1)
    earliest = max(covered, transcript.request(start).stop)  # what the user has spoken after is over
    return transcript.round_start(exchange_start(transcript.messages, earliest, start))


def recent_start(context: Context, ledger: Ledger, covered: int) -> int:
    """Return where the newest messages begin: as many whole rounds as the `keep` settings and the target allow.

    The newest round is always among them, unless the log, which ends at `covered`, has it.
    """
    transcript, budget = context.transcript, context.budget
    room = _room_for_messages(context, ledger)
    start = newest = newest_start(transcript, covered)
    size = context.guess(ledger, range(start, len(transcript)))
    for positions in reversed(transcript.rounds(covered, start)):
        allowed = budget.recent
        if len(transcript) - start < context.settings.keep_messages:
            allowed = max(allowed, budget.recent_messages)
        size += context.guess(ledger, positions)
        if size > min(room, allowed):
            break
        start = positions.start
    # The end of earlier work would keep its request in view too. A large one is not worth that.
    latest = transcript.request().start
    is_mid_work = start < latest and transcript.roles[start] != "user"
    if is_mid_work and context.guess(ledger, transcript.request(start)) > budget.recent:
        start = min(latest, newest)
    return max(start, covered)


def plan_for(context: Context, ledger: Ledger, strategy: Strategy[Any], covered: int, recent: int) -> Flow[Plan]:
    """Ask the strategy for its plan. If it fails, warn and return an empty plan."""
    transcript, originals = context.transcript, context.originals
    history = History(
        messages=[originals[source] for source in transcript.sources] if originals else list(transcript.messages),
        roles=tuple(transcript.roles),
        tokens=[0] * covered + [context.guess(ledger, [at]) for at in range(covered, len(transcript))],
        start=covered,
        recent=recent,
        target=max(0, _room_for_messages(context, ledger) + context.budget.summaries + context.budget.state),
    )
    try:
        plan = strategy.plan(history)
        # Built anew, so that a plan with the wrong types fails here and not in a later step.
        return Plan(
            hide_before=int(plan.hide_before),
            summarize=plan.summarize,
            keep=set(map(int, plan.keep)),
            mask=set(map(int, plan.mask)),
            tidy=plan.tidy,
        )
    except Exception as error:
        message = f"Using digests made by code, because {name_of(strategy)} gave no plan: {error!r}."
        yield from context.emit(warning("strategy_failed", message))
        return Plan()


def _room_for_messages(context: Context, ledger: Ledger) -> int:
    """Return the tokens that the target leaves for messages, beside the user's task and a full memory block."""
    budget = context.budget
    request = max(ledger.task_tokens, context.guess(ledger, context.transcript.request()))
    return budget.target - budget.fixed - budget.memory - request
