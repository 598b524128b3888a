import pytest
from langgraph.graph import MessagesState, StateGraph

from lg_compact import (
    CompactionMiddleware,
    Compactor,
    KeepRecent,
    Ladder,
    Settings,
    SettingsError,
    add_compaction,
    create_compacting_agent,
)
from lg_compact.core.keywords import SettingsKeywords
from tests.support.agents import compactor_for, history, of_type
from tests.support.model import count, scripted

ENTRY_POINTS = [
    CompactionMiddleware,
    lambda **settings: Compactor(scripted(), **settings),
    lambda **settings: create_compacting_agent(scripted(), **settings),
    lambda **settings: add_compaction(
        StateGraph(MessagesState).add_node("a", lambda state: {}), scripted(), before="a", **settings
    ),
]


@pytest.mark.parametrize("build", ENTRY_POINTS)
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"trigger": 0.1}, "`trigger` must be a share of the window from 0.25 to 1"),
        ({"trigger": 75}, "`trigger` must be a share of the window from 0.25 to 1, a number of tokens above 100"),
        ({"trigger": 1.5}, "`trigger` must be"),
        ({"trigger": 9000, "window": 8000}, "`trigger` must be within the window of 8,000"),
        ({"target": 0.8}, "`target` must be .* below the trigger"),
        ({"window": 0}, "`window` must be a number of tokens from 256"),
        ({"window": {"a": -1}}, "`window` must be"),
        ({"keep_messages": -1}, "`keep_messages` must be a whole number from 0"),
        ({"chunk_overlap_tokens": 20_000}, "below chunk_tokens"),
        ({"windw": 8000}, "Did you mean `window`"),
        ({"strategy": "newest"}, "`strategy` must be one of ladder"),
        ({"strategy": Ladder}, "`strategy` must be"),
        ({"cache": 3}, "`cache` must be a SQLite path"),
        ({"summarizer": 3}, "`summarizer` must be"),
        ({"summarizer": ""}, "`summarizer` must be"),
        ({"compact_tool": "recall"}, "must differ"),
        ({"settings": {"trigger": 0.5}}, "`settings` must be a Settings object, not dict"),
        ({"settings": Settings(trigger=0.5), "target": 0.6}, "`target` must be .* below the trigger"),
        ({"pins": "one text"}, "`pins` must be a list"),
        ({"summary_prompt": "short"}, "uses {{ transcript }}"),
        ({"summary_prompt": "{{ transcript }} {{ task }}"}, "no variables but"),
        ({"summary_prompt": "{{ transcript "}, "not a valid Jinja template"),
        ({"summary_prompt": "{{ transcript | nope }}"}, "not a valid Jinja template"),
        ({"recall_tool": "look up"}, "`recall_tool` must be a tool name"),
    ],
)
def test_a_wrong_setting_fails_at_construction(build, settings, message):
    with pytest.raises(SettingsError, match=message):
        build(**settings)


def test_a_wrong_strategy_parameter_fails_at_construction():
    with pytest.raises(SettingsError, match="`messages` must be a whole number"):
        KeepRecent(-1)


@pytest.mark.parametrize(
    ("settings", "trigger", "target"),
    [
        ({}, 7500, 5500),
        ({"trigger": 0.5}, 5000, 3666),
        ({"trigger": 1}, 10_000, 5500),
        ({"trigger": 6000, "target": 0.2}, 6000, 2000),
    ],
)
def test_the_target_follows_the_trigger(settings, trigger, target):
    compactor, events = compactor_for(scripted(window=10_000), **settings)
    usage = compactor.maybe_compact(history(50)).usage
    assert (usage.trigger, of_type(events, "started")[0]["target"]) == (trigger, target)
    assert usage.tokens <= target


@pytest.mark.parametrize(
    ("settings", "max_tokens", "limit"),
    [
        ({}, 500, 16_000),
        ({"window": 16_000}, None, 14_000),
        ({"window": 16_000}, 500, 15_500),
        ({"window": 16_000}, 32_000, 8000),
        ({"window": 1024}, None, 768),
        ({"reply_tokens": 1000}, 500, 15_000),
    ],
)
def test_room_is_reserved_for_the_reply_unless_the_limit_is_for_input_only(settings, max_tokens, limit):
    compactor, _ = compactor_for(scripted(window=16_000, max_tokens=max_tokens), **settings)
    assert compactor.maybe_compact(history(1)).usage.limit == limit


def test_the_typed_keywords_are_the_settings():
    assert SettingsKeywords.__optional_keys__ == Settings.model_fields.keys()


@pytest.mark.parametrize(
    "values", [{"trigger": 0.5, "target": 0.6}, {"window": 1000, "reply_tokens": 2000}, {"summarizer": " "}]
)
def test_the_class_checks_its_fields_against_each_other(values):
    with pytest.raises(ValueError, match=r"must be|summarizer"):
        Settings(**values)


def test_keywords_override_an_object_whose_unset_sizes_still_follow_the_window():
    compactor, _ = compactor_for(scripted(window=200_000), settings=Settings(trigger=0.9, keep_messages=0), trigger=0.5)
    result = compactor.maybe_compact(history(110, 1000), force=True)
    assert result.usage.trigger == 100_000
    assert 6000 < count(result.view[1:]) < 9000


def test_unset_memory_gives_way_to_a_newest_part_or_a_target_that_is_set():
    model = scripted(window=16_000, summarize=lambda messages: "A long entry of the log. " * 60)
    kept = compactor_for(model, keep_tokens=5000)[0].maybe_compact(history(40), force=True)
    assert count(kept.view[1:]) > 4000
    assert compactor_for(model, target=1500)[0].maybe_compact(history(24), force=True).usage.tokens <= 1500
