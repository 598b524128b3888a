"""The HTML report in real Chromium."""

import shutil

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from playwright.sync_api import expect, sync_playwright

from lg_compact.cli.replay import play
from lg_compact.cli.report import write_report
from lg_compact.cli.transcripts import Conversation
from tests.support.agents import TASK, fact, history, rounds

MARKUP = '</script><img src="x" onerror="document.title=1"><b>bold</b> &amp; <!--'


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def report_of(browser, tmp_path):
    """Open the report of these messages. It must log no error and load nothing else."""
    page, problems, path = browser.new_page(), [], tmp_path / "report.html"
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda entry: problems.append(entry.text))
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))

    def opened(messages, window, title="talk.json"):
        write_report(path, title, replay := play(Conversation(messages), None, {"window": window}))
        page.goto(path.as_uri())
        return page, replay

    yield opened
    page.close()
    assert problems == []


def rows(page, pane, kind=""):
    return page.locator(f"#{pane} details{kind}:not([hidden])")


def test_each_compaction_is_marked_and_can_be_stepped_through(report_of):
    page, replay = report_of(history(30), 4096)
    assert page.locator("#chart circle").count() == len(replay.compactions) > 2
    for step, event in reversed(replay.compactions):
        expect(page.locator("#place")).to_contain_text(f"Step {step} of 31: compacted from {event['tokens_before']:,}")
        expect(rows(page, "view")).to_have_count(event["messages_after"])
        expect(rows(page, "transcript")).to_have_count(2 * step - 1)
        page.locator("#previous").click(force=True)
    expect(page.locator("#previous")).to_be_disabled()


def test_the_chart_and_the_slider_choose_a_step(report_of):
    page, _ = report_of(history(30), 4096)
    page.locator("#chart").click(position={"x": 5, "y": 50})
    expect(rows(page, "view")).to_contain_text([TASK])
    for key, length in (("ArrowRight", 3), ("ArrowRight", 5), ("ArrowLeft", 3)):
        page.locator("#step").press(key)
        expect(rows(page, "view")).to_have_count(length)


def test_a_summary_leads_to_its_originals(report_of):
    page, _ = report_of(history(30), 4096)
    link = page.locator(".record button").first
    link.click()
    chosen = rows(page, "transcript", ".chosen")
    expect(link).to_have_text(f"Summary of messages 1 to {chosen.count()}")
    expect(chosen.first).to_be_in_viewport()
    chosen.nth(2).click()
    expect(chosen.nth(2).locator("pre")).to_contain_text(fact(0))


def test_a_warning_is_on_the_first_screen(report_of):
    page, replay = report_of([SystemMessage("Be brief. " * 550), *history(5)], 4096)
    expect(page.locator(".warning")).to_have_text(replay.warnings)
    expect(page.locator(".warning").last).to_be_in_viewport()


def test_text_stays_text(report_of):
    messages = [HumanMessage(MARKUP), AIMessage(MARKUP), HumanMessage(TASK), *rounds(10)]
    messages[4].name = MARKUP
    page, _ = report_of(messages, 4096, title=MARKUP)
    rows(page, "transcript").first.click()
    assert rows(page, "transcript").first.locator("pre").text_content() == MARKUP
    assert page.title() == f"{MARKUP} · lg-compact"
    expect(page.locator("#view")).to_contain_text("onerror")
    expect(page.locator("img, pre *, summary span *, summary b *")).to_have_count(0)


def test_5000_messages_are_listed_and_only_those_on_screen_are_laid_out(report_of):
    page, _ = report_of(history(2500, tokens=1), 8192)
    page.locator("#step").press("End")
    listed = rows(page, "transcript")
    expect(listed).to_have_count(5001)
    expect(listed.last).to_be_in_viewport()
    assert (
        listed.evaluate_all("all => all.filter(row => row.checkVisibility({contentVisibilityAuto: true})).length") < 300
    )
    page.locator(".record button").first.click()
    expect(listed.first).to_be_in_viewport()
