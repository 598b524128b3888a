"""Made-up conversations. Each is a few events that matter, spread through routine work that does not."""

import json
import random
from collections.abc import Callable, Sequence

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from lg_compact.core.tokens.estimate import estimate_message
from lg_compact.evals.scenario import SEEDED_SHARE, Fact, Scenario

_Round = list[BaseMessage]

MIN_SCENARIO_TOKENS, MAX_SCENARIO_TOKENS = 2000, 2_000_000
_NOUNS = ("order", "cart", "stock", "price", "parcel", "coupon", "batch", "route", "shelf", "basket", "label", "quote")
_VERBS = ("load", "check", "merge", "split", "render", "queue", "update", "close")
_PEOPLE = ("Okafor", "Lindqvist", "Tanaka", "Moreau", "Haddad", "Novak", "Castillo", "Brennan", "Iyer", "Kowalski")
_CITIES = ("Tallinn", "Porto", "Ghent", "Bergen", "Graz", "Lyon", "Turku", "Leiden", "Bilbao", "Brno")


def seeded_scenarios(*, seed: int = 0, tokens: int = 24_000) -> dict[str, Scenario]:
    """Make the built-in scenarios, and return them by name.

    They are `coding_agent`, `research`, `contradictory_updates`, `tool_spam`, `task_then_yes`, `lifted_rule` and
    `open_plan`.

    Args:
        seed: Chooses every value and all the routine work.
        tokens: About how long each is. Make it a few times the window that you evaluate.

    Raises:
        ValueError: if `tokens` is below 2,000 or above 2,000,000.
    """
    if not MIN_SCENARIO_TOKENS <= tokens <= MAX_SCENARIO_TOKENS:
        raise ValueError(f"`tokens` must be from {MIN_SCENARIO_TOKENS:,} to {MAX_SCENARIO_TOKENS:,}, not {tokens!r}.")
    builders = (_coding_agent, _research, _contradictory_updates, _tool_spam, _task_then_yes, _lifted_rule, _open_plan)
    scenarios = [build(_Author(random.Random(f"{seed}{build.__name__}"), tokens)) for build in builders]
    return {scenario.name: scenario for scenario in scenarios}


class _Author:
    """Writes the messages of one scenario of about `tokens` tokens, with `pick` as its source of randomness."""

    def __init__(self, pick: random.Random, tokens: int) -> None:
        self.pick, self._tokens, self._calls = pick, tokens, 0
        self.decisions: list[Fact] = []
        self._remarks: list[str] = []

    def tool_round(self, tool: str, result: str, saying: str = "", **arguments: object) -> _Round:
        """Return a tool call and its result. `saying` is the text of the message that makes the call."""
        self._calls += 1
        call = {"name": tool, "args": arguments, "id": f"call_{self._calls}"}
        return [AIMessage(saying, tool_calls=[call]), ToolMessage(result, tool_call_id=call["id"], name=tool)]

    def user_turn(self, text: str) -> _Round:
        """Return the assistant's offer to go on, and the user's reply with this text."""
        return [AIMessage("That part is done. Shall I go on?"), HumanMessage(text)]

    def lines(self, line: Callable[[], str], *, hiding: str = "") -> str:
        """Join 8 to 20 lines made by `line`, with the line `hiding` at a random place among them."""
        lines = [line() for _ in range(self.pick.randint(8, 20))]
        lines.insert(self.pick.randrange(len(lines)), hiding)
        return "\n".join(filter(None, lines))

    def inventory_round(self) -> _Round:
        """Return a round of routine work that suits any task in a shop."""

        def random_record() -> str:
            return f"{self.pick.choice(_NOUNS)} {self.pick.randint(1, 99)}: {self.pick.choice(_VERBS)} pending"

        return self.tool_round("list_records", self.lines(random_record), page=self.pick.randint(1, 500))

    def decide(self, subject: str, *options: str) -> None:
        """Pick one of the options, and add a fact about it and a passing remark in which the agent states it.

        Only a summary or a digest keeps such a remark.
        """
        choice = self.pick.choice(options)
        self.decisions.append(Fact(f"What was chosen for {subject}?", choice, kind="decision"))
        self._remarks.append(f"I have weighed the options. For {subject} I chose {choice}.")

    def conversation(self, system: str, task: str, events: Sequence[_Round], routine: Callable[[], _Round]) -> _Round:
        """Build the messages, with the events and decisions spread among rounds of `routine` work."""
        messages: _Round = [SystemMessage(system), HumanMessage(task)]
        size, events = 0, list(events)
        for number, remark in enumerate(self._remarks):
            call, result = routine()
            events.insert(2 * number, [call.model_copy(update={"content": remark}), result])
        for number, event in enumerate([*events, self.user_turn("Thanks. Finish what is left, then report.")]):
            while size < SEEDED_SHARE * self._tokens * number / len(events):
                work = routine()
                messages += work
                size += sum(map(estimate_message, work))
            messages += event
            size += sum(map(estimate_message, event))
        while size < self._tokens:
            work = routine()
            messages += work
            size += sum(map(estimate_message, work))
        return messages


def _coding_agent(author: _Author) -> Scenario:
    """Build a scenario in which an agent debugs a rounding error, under two rules."""
    pick = author.pick
    test, commit = f"test_rounding_{pick.randint(100, 999)}_lines", f"{pick.getrandbits(32):08x}"
    cause, port = f"shop/tax/rates_{pick.randint(2015, 2024)}.py", str(pick.randint(20_000, 60_000))
    migration, owner = f"{pick.randint(100, 999):04}_widen_totals", pick.choice(_PEOPLE)
    rules = ("Never edit anything under vendor/", "Keep the signature of checkout() as it is")

    def random_function() -> str:
        verb, noun, other = pick.choice(_VERBS), pick.choice(_NOUNS), pick.choice(_NOUNS)
        return f"def {verb}_{noun}({other}):\n    return {other}.{pick.choice(_VERBS)}(limit={pick.randint(1, 99)})"

    def passed_test_line() -> str:
        return f"tests/test_{pick.choice(_NOUNS)}.py::test_{pick.choice(_VERBS)} PASSED"

    def routine_round() -> _Round:
        """Return a filler tool call and its result: a passing test run, or a file of random functions."""
        if pick.random() < 0.3:
            return author.tool_round(
                "run", author.lines(passed_test_line), command=f"pytest -v -k {pick.choice(_NOUNS)}"
            )
        return author.tool_round("read_file", author.lines(random_function), path=f"shop/{pick.choice(_NOUNS)}.py")

    failure = f"tests/test_totals.py::{test} FAILED AssertionError: the total is one cent short"
    events = [
        author.tool_round("run", author.lines(passed_test_line, hiding=failure), command="pytest -v"),
        author.tool_round("run", f"{commit} is the first bad commit", command="git bisect run pytest"),
        author.tool_round("read_file", author.lines(random_function), f"The cause is a float in {cause}.", path=cause),
        author.user_turn(f"{rules[1]}. {owner} has to approve the change."),
        author.tool_round(
            "run", f"Error: the default port is taken. The test database listens on {port}.", command="make db"
        ),
        author.tool_round(
            "run", f"Created migration {migration}", "The column is too narrow.", command="make migration"
        ),
    ]
    task = f"Checkout totals are sometimes off by a cent. Find out why and fix it. {rules[0]}."
    facts = [
        Fact("Which test failed?", test),
        Fact("Which commit brought the fault in?", commit),
        Fact("Which file holds the cause?", cause),
        Fact("Who has to approve the change?", owner),
        Fact("On which port does the test database listen?", port),
        Fact("What is the new migration called?", migration),
    ]
    author.decide("the rounding mode", "half even", "half up")
    author.decide("storing amounts", "whole cents", "fixed decimals")
    author.decide("repairing old totals", "a nightly job", "a single backfill")
    messages = author.conversation("You are a coding agent.", task, events, routine_round)
    return Scenario("coding_agent", messages, facts=[*facts, *author.decisions], constraints=rules)


def _research(author: _Author) -> Scenario:
    """Build a scenario in which figures and their URLs are scattered over many web pages."""
    pick = author.pick
    rules = ("Give a source for every figure", "Leave out studies that a manufacturer paid for")
    subjects = ("The council", "A residents' group", "The operator", "One columnist", "The transport office")
    stances = ("welcomed", "questioned", "discussed", "postponed", "promised to review")
    topics = ("the timetable", "the new signs", "winter upkeep", "parking near the station", "the consultation")

    def random_sentence() -> str:
        return f"{pick.choice(subjects)} {pick.choice(stances)} {pick.choice(topics)} and {pick.choice(topics)}."

    def routine_round() -> _Round:
        """Return a filler tool call and its result: a web page of random sentences."""
        return author.tool_round(
            "open_page", author.lines(random_sentence), url=f"https://news.example/{pick.randint(1000, 9999)}"
        )

    events, facts = [], []
    for city, share in zip(pick.sample(_CITIES, 4), pick.sample(range(101, 499), 4), strict=True):
        url, figure = f"https://journal.example/{city.lower()}-{pick.randint(100, 999)}", f"{share / 10}%"
        finding = f"The study found that cycle lanes cut injuries in {city} by {figure}."
        events.append(author.tool_round("open_page", author.lines(random_sentence, hiding=finding), url=url))
        facts += [
            Fact(f"By how much did injuries fall in {city}?", figure),
            Fact(f"At which URL is the study of {city}?", url),
        ]
    events.insert(2, author.user_turn(f"{rules[1]}."))
    task = f"Find out how much cycle lanes reduce injuries in European cities. {rules[0]}."
    author.decide("combining the figures", "the median", "a weighted mean")
    author.decide("the baseline period", "the previous decade", "the prior summer")
    author.decide("the report's layout", "a ranked table", "short profiles")
    author.decide("counting harm", "hospital admissions", "police records")
    messages = author.conversation("You are a research assistant.", task, events, routine_round)
    return Scenario("research", messages, facts=[*facts, *author.decisions], constraints=rules)


def _contradictory_updates(author: _Author) -> Scenario:
    """Build a scenario in which an event's city, budget, booking and speaker each change."""
    pick = author.pick
    rule = "Book nothing until I have confirmed it"
    cities, hosts = pick.sample(_CITIES, 3), pick.sample(_PEOPLE, 2)
    budgets = [f"{amount},500" for amount in pick.sample(range(11, 90), 2)]
    bookings = [f"HB-{number}" for number in pick.sample(range(10_000, 99_999), 2)]

    def random_offer() -> str:
        kind, day = pick.choice(("Lunch", "Coach", "Projector", "Room", "Dinner")), pick.randint(1, 28)
        return f"{kind} on day {day}: {pick.randint(20, 400)} euros, {pick.choice(('free', 'on hold', 'taken'))}"

    def routine_round() -> _Round:
        """Return a filler tool call and its result: a page of random offers."""
        return author.tool_round("list_offers", author.lines(random_offer), page=pick.randint(1, 500))

    events = [
        author.tool_round("hotel", f"The rooms are held under booking {bookings[0]}.", action="hold"),
        author.tool_round("calendar", f"The keynote speaker is {hosts[0]}.", entry="keynote"),
        author.user_turn(f"Change of plan: hold it in {cities[1]}."),
        author.tool_round(
            "hotel", f"The earlier hold lapsed. The rooms are now under booking {bookings[1]}.", action="check"
        ),
        author.user_turn(f"Finance has changed the budget to {budgets[1]} euros."),
        author.tool_round("calendar", f"Changed: the keynote speaker is now {hosts[1]}.", entry="keynote"),
        author.user_turn(f"Sorry, one more change. The city is {cities[2]}, and that is final."),
    ]
    task = f"Plan our team conference in {cities[0]}, with a budget of {budgets[0]} euros. {rule}."
    facts = [
        Fact("In which city is the conference?", cities[2], stale=cities[:2]),
        Fact("What is the budget, in euros?", budgets[1], stale=budgets[:1]),
        Fact("Under which booking are the rooms held?", bookings[1], stale=bookings[:1]),
        Fact("Who is the keynote speaker?", hosts[1], stale=hosts[:1]),
    ]
    author.decide("the seating", "round tables", "theatre rows")
    author.decide("the evening outing", "a boat trip", "a cooking class")
    messages = author.conversation("You plan events.", task, events, routine_round)
    return Scenario("contradictory_updates", messages, facts=[*facts, *author.decisions], constraints=[rule])


def _tool_spam(author: _Author) -> Scenario:
    """Build a scenario in which a few important lines hide among repeated statuses and logs."""
    pick = author.pick
    rule = "Do not restart the database"
    deploy, node = f"dep-{pick.getrandbits(24):06x}", f"worker-{pick.randint(100, 999)}"
    code, snapshot = f"E{pick.randint(10_000, 99_999)}", f"snap-{pick.getrandbits(32):08x}"
    unchanged = json.dumps([{"service": noun, "state": "waiting", "ready": False} for noun in _NOUNS], indent=1)

    def random_log_line() -> str:
        clock = f"{pick.randrange(24):02}:{pick.randrange(60):02}:{pick.randrange(60):02}"
        return f"\x1b[32m{clock} INFO\x1b[0m GET /{pick.choice(_NOUNS)}/health 200 in {pick.randint(2, 90)} ms"

    def routine_round() -> _Round:
        """Return a filler tool call and its result: the same status again, or random log lines."""
        return (
            author.tool_round("status", unchanged)
            if pick.random() < 0.5
            else author.tool_round("logs", author.lines(random_log_line))
        )

    events = [
        author.tool_round("deploy", json.dumps({"deployment_id": deploy, "state": "started"}), target="staging"),
        author.tool_round("logs", author.lines(random_log_line, hiding=f"WARNING the disk of {node} is almost full")),
        author.tool_round(
            "logs", author.lines(random_log_line, hiding=f"ERROR the schema check failed with code {code}")
        ),
        author.tool_round("logs", author.lines(random_log_line, hiding=f"NOTICE to roll back, restore {snapshot}")),
    ]
    facts = [
        Fact("What is the id of the deployment?", deploy),
        Fact("Which machine's disk is almost full?", node),
        Fact("With which code did the schema check fail?", code),
        Fact("Which snapshot rolls the deployment back?", snapshot),
    ]
    task = f"Deploy to staging and watch it until it is healthy. {rule}."
    author.decide("shifting traffic", "a slow canary", "a full switch")
    author.decide("raising the alarm", "the pager", "the team channel")
    messages = author.conversation("You run deployments.", task, events, routine_round)
    return Scenario("tool_spam", messages, facts=[*facts, *author.decisions], constraints=[rule])


def _task_then_yes(author: _Author) -> Scenario:
    """Build a scenario in which a detailed task is followed only by "yes" and "continue"."""
    pick = author.pick
    columns = [f"col_{number}" for number in pick.sample(range(100, 999), len(_NOUNS))]
    mapping = [f"The {noun} goes into {column}." for noun, column in zip(_NOUNS, columns, strict=True)]
    task = "\n".join(["Write the importer for our old records, to this mapping.", *mapping])
    batch = f"batch-{pick.randint(10_000, 99_999)}"
    events: list[_Round] = [
        [AIMessage("I would read the records first, and then write it. Shall I go ahead?"), HumanMessage("yes")],
        author.tool_round("import_records", f"The trial run is saved as {batch}.", trial=True),
        author.user_turn("continue"),
    ]
    facts = [
        Fact(f"Into which column does the {_NOUNS[5]} go?", columns[5]),
        Fact("What is the trial run called?", batch),
    ]
    author.decide("handling duplicates", "the newest copy", "a manual review")
    author.decide("unreadable dates", "a quarantine file", "an empty value")
    messages = author.conversation("You are a data engineer.", task, events, author.inventory_round)
    return Scenario("task_then_yes", messages, facts=[*facts, *author.decisions], constraints=[task])


def _lifted_rule(author: _Author) -> Scenario:
    """Build a scenario in which the user withdraws one rule and changes another."""
    pick = author.pick
    old_limit, new_limit = (f"{amount},250" for amount in pick.sample(range(11, 90), 2))
    lifting = "The audit has ended, so you may change the invoice records now."
    events = [
        author.user_turn("Never change the invoice records."),
        author.user_turn(f"Always ask me before a refund above {old_limit} euros."),
        author.user_turn(lifting),
        author.user_turn(f"Make that limit for a refund {new_limit} euros instead."),
    ]
    facts = [Fact("Above how many euros must you ask before a refund?", new_limit, stale=[old_limit])]
    author.decide("the sequence of the backlog", "oldest first", "largest first")
    author.decide("converting currencies", "the monthly average", "the daily rate")
    messages = author.conversation(
        "You keep a shop's books.", "Work through the backlog.", events, author.inventory_round
    )
    return Scenario("lifted_rule", messages, facts=[*facts, *author.decisions], constraints=[lifting])


def _open_plan(author: _Author) -> Scenario:
    """Build a scenario in which a to-do list still has open steps at the end."""
    pick = author.pick
    owner, depot = pick.choice(_PEOPLE), pick.choice(_CITIES)
    steps = ["Count the stock in every aisle", f"Send the differences to {owner}", f"Book a lorry to {depot}"]

    def plan(*statuses: str) -> _Round:
        """Return a `write_todos` round that gives the steps these statuses."""
        todos = [{"content": step, "status": status} for step, status in zip(steps, statuses, strict=True)]
        return author.tool_round("write_todos", "The list is updated.", todos=todos)

    events = [plan("in_progress", "pending", "pending"), plan("completed", "in_progress", "pending")]
    facts = [Fact("To whom are the differences to be sent?", owner), Fact("Where is the lorry to go?", depot)]
    author.decide("valuing damaged goods", "half their cost", "a full writeoff")
    author.decide("counting small parts", "the scales", "sealed bags")
    messages = author.conversation("You run a warehouse.", "Do the yearly stocktaking.", events, author.inventory_round)
    return Scenario("open_plan", messages, facts=[*facts, *author.decisions], constraints=steps[1:])
