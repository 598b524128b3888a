"""The HTML report in real Chromium."""

import base64
import re
import shutil
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from playwright.sync_api import expect, sync_playwright

from lg_compact.cli import inspection
from lg_compact.cli.phrases import trace
from lg_compact.cli.replay import play
from lg_compact.cli.report import write_report
from lg_compact.cli.threads import open_checkpoints
from lg_compact.cli.transcripts import Conversation
from tests.cli.pages import sent, views_in
from tests.support.agents import TASK, THREAD, call, fact, history, reading, readings, rounds, say, with_middleware
from tests.support.model import count, scripted

MARKUP = '</script><img src="x" onerror="document.title=1"><b>bold</b> &amp; <!--'
DEEP = "row 25 of shelf 9: crate"
"""Far down in message 21, which step 11 is the first to see."""
CONTRASTS = Path(__file__).with_name("contrasts.js").read_text()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def page(browser, path):
    """It must log no error and load nothing but the report."""
    page, problems = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda entry: problems.append(entry.text))
    page.on("request", lambda request: request.url.startswith(path.as_uri()) or problems.append(request.url))
    yield page
    page.close()
    assert problems == []


@pytest.fixture
def open_replay(page, path):
    def opened(messages, window=4096, address="", title="talk.json"):
        replay = play(Conversation(messages), None, {"window": window})
        write_report(path, title, replay)
        page.goto(path.as_uri() + address)
        return replay

    return opened


@pytest.fixture
def saver(tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "agent.sqlite")) as saver:
        yield saver


@pytest.fixture
def open_thread(page, path, tmp_path):
    """Open the report of the thread in `saver`."""

    def opened(phrase=None):
        with open_checkpoints(str(tmp_path / "agent.sqlite")) as checkpoints:
            recorded = inspection.rebuild_requests(checkpoints, "one", inspection.find_thread(checkpoints, "one"))
        write_report(path, "Thread one", recorded, phrase and trace(recorded, phrase))
        page.goto(path.as_uri())
        return recorded

    return opened


def rows(page, pane, kind=""):
    return page.locator(f"#{pane} details{kind}:not([hidden])")


def expect_step(page, number):
    expect(page.locator("#place")).to_contain_text(f"Step {number} of")


def tab_to(page, target, most):
    for _ in range(most):
        page.keyboard.press("Tab")
        if target.evaluate("node => node === document.activeElement"):
            return
    pytest.fail(f"It is more than {most} presses away.")


def test_each_compaction_is_marked_and_can_be_stepped_through(page, open_replay):
    replay = open_replay(history(30))
    assert page.locator("#chart circle").count() == len(replay.compactions) > 2
    for step, event in reversed(replay.compactions):
        expect(page.locator("#place")).to_contain_text(f"Step {step} of 31: compacted from {event['tokens_before']:,}")
        expect(rows(page, "view")).to_have_count(event["messages_after"])
        expect(rows(page, "transcript")).to_have_count(2 * step - 1)
        page.locator("#previous").click(force=True)
    expect(page.locator("#previous")).to_be_disabled()


def test_the_chart_and_the_slider_choose_a_step(page, open_replay):
    open_replay(history(30))
    page.locator("#chart").click(position={"x": 5, "y": 50})
    expect(rows(page, "view")).to_contain_text([TASK])
    for key, length in (("ArrowRight", 3), ("ArrowRight", 5), ("ArrowLeft", 3)):
        page.locator("#step").press(key)
        expect(rows(page, "view")).to_have_count(length)


def test_the_chart_crosses_the_prompt_limit_at_the_step_that_the_facts_name(page, open_replay):
    open_replay(history(30))

    def heights(line):
        return [float(y) for y in re.findall(r",([-\d.]+)", page.locator(f"#chart .{line}").get_attribute("d"))]

    above = [whole < limit for whole, limit in zip(heights("whole"), heights("limit"), strict=True)]
    expect(page.locator("dl")).to_contain_text(f"overflows at step {above.index(True) + 1}")


def test_a_cut_is_marked_at_its_step(page, open_replay):
    open_replay([*history(2, 20), *rounds(1, 5000, first=2), *rounds(2, 20, first=3)], address="#step=4")
    mark, cursor = (page.locator(selector).bounding_box() for selector in ("#chart .cut", "#cursor"))
    assert mark["x"] + mark["width"] / 2 == pytest.approx(cursor["x"] + cursor["width"] / 2, abs=1)
    expect(page.locator("#place")).to_contain_text("with a new cut")
    expect(rows(page, "transcript").last).to_have_attribute("data-state", "cut")


def test_the_search_tells_what_the_command_does(page, saver, open_thread):
    recalling = AIMessage("", tool_calls=[call("recall", "back", query="row 20 of shelf 1")])
    summaries = iter(["Shelf 0 has a (loose) été label."])
    script = [*readings(7), reading(7, 3000), recalling, "Done.", *readings(14, first=8)]
    model = scripted(script, window=2048, summarize=lambda _: next(summaries, "Shelves were read."))
    agent = with_middleware(model, checkpointer=saver)
    first = say(agent, f"{TASK} The password is tulip.")[0]
    agent.update_state(THREAD, {"messages": [HumanMessage(TASK, id=first.id)]})
    say(agent, "Go on.")
    recorded, states = open_thread(), set()
    for phrase in ("row 20 of shelf 1:", "row 200 of shelf 7", "(LOOSE) ÉTÉ", "tulip", '"number": 9,', "a.*", fact(2)):
        found = trace(recorded, phrase)
        states |= {stretch.state for stretch in found.stretches}
        page.locator("#phrase").fill(phrase)
        expect(page.locator("#stretches span")).to_have_text([stretch.why for stretch in found.stretches])
        starts = [re.compile(rf"^Steps? {s.first}\b") for s in found.stretches]
        expect(page.locator("#stretches .link")).to_have_text(starts)
        expect(page.locator("#recall")).to_contain_text(found.recall.partition(". ")[0])
    assert states == {"absent", "message", "memory", "out"}


def test_a_phrase_with_a_backslash_or_tab_is_found_in_a_tool_call(page, open_replay):
    editing = AIMessage("", tool_calls=[call("bash", "b", command="sed -i '9i\\\n\tprint(\"hi\")' C:\\new\\t.py")])
    open_replay([HumanMessage(TASK), editing, ToolMessage("", tool_call_id="b")])
    for phrase in ('sed -i \'9i\\ print("hi")', r"C:\new\t.py", r"C:\\new\\t.py"):
        page.locator("#phrase").fill(phrase)
        page.locator("#phrase").press("Enter")
        expect(page.locator("#stretches span").last).to_have_text("In view, in message 2 (assistant).")
        expect(page.locator("#matches")).to_have_text("Here: 1 message in view, 1 in the transcript")


@pytest.mark.parametrize("phrase", ["row 2 of shelf", "Shelves were read"])
def test_the_line_for_a_step_names_only_what_is_in_its_view(page, saver, open_thread, phrase):
    model = scripted(readings(24), window=2048, summarize="Shelves were read. " * 12)
    say(with_middleware(model, checkpointer=saver), TASK)
    recorded, named = open_thread(phrase), set()
    expect(page.locator("#stretches span")).to_have_text([each.why for each in trace(recorded, phrase).stretches])
    for step in range(1, len(recorded.steps) + 1):
        page.locator("#step").fill(str(step))
        line = page.locator("#stretches [aria-current=true] span").text_content()
        if place := re.search(r"in message (\d+)", line):
            assert place[1] in rows(page, "view", ".match").locator("summary i").all_text_contents()
        elif place := re.search(r"summary (of messages \d+ to \d+)", line):
            assert f"Summary {place[1]}" in page.locator(".record .link").all_text_contents()
        named.add(place and place[1])
    assert len(named) > 2


def test_a_task_that_the_memory_quotes_is_in_view(page, open_replay):
    talk = [HumanMessage(TASK), *rounds(3), AIMessage("Shall I go on?"), HumanMessage("Yes."), *rounds(20, first=3)]
    open_replay(talk)
    task = rows(page, "transcript").first
    expect(rows(page, "view").first).to_contain_text(f"{TASK}\n</said>")
    expect(task).to_have_attribute("data-state", "whole")
    page.locator("#phrase").fill(TASK)
    expect(page.locator("#stretches span")).to_have_text(["In view, in message 1 (user)."])
    task.locator("summary").click()
    task.get_by_text("Go to it in the view").click()
    expect(rows(page, "view").first.locator("summary")).to_be_focused()


def test_a_threads_uncompacted_size_grows_through_compactions_by_the_models_own_count(page, saver, open_thread):
    def dense(messages, tools=()):
        return int(1.6 * count(messages, tools))

    model = scripted(readings(24), window=4096, counter=dense)
    messages = say(with_middleware(model, checkpointer=saver, counter=dense), TASK)
    fixed = messages[1].usage_metadata["input_tokens"] - dense(messages[:1])
    truth = [fixed + dense(messages[:length]) for length in range(1, len(messages), 2)]
    recorded = open_thread()
    assert sum(step.compacted for step in recorded.steps) > 1
    assert [step.uncompacted for step in recorded.steps][3:] == pytest.approx(truth[3:], rel=0.05)
    overflow = next(step for step, tokens in enumerate(truth, 1) if tokens > recorded.steps[-1].limit)
    expect(page.locator("dl")).to_contain_text(f"overflows at step {overflow}")
    assert int(re.sub(r"\D", "", page.locator("#fixed").text_content())) == pytest.approx(fixed, rel=0.05)


def with_a_tool(words):
    tool = {"type": "function", "function": {"name": "read", "description": "word " * words, "parameters": {}}}
    return Conversation(history(3, 20), [tool])


def test_prompts_above_the_window_get_a_warning(page, path):
    replay = play(with_a_tool(4000), None, {"window": 4096})
    write_report(path, "talk.json", replay)
    page.goto(path.as_uri())
    assert min(step.usage.tokens for step in replay.steps) > 4096
    expect(page.locator(".warning").last).to_contain_text(
        "4 of 4 prompts are estimated to be above the window of 4,096"
    )
    expect(page.locator("dl")).to_contain_text("overflows at step 1")


def test_the_view_shows_what_the_tools_take(page, path):
    def shown(words):
        write_report(path, "talk.json", play(with_a_tool(words), None, {"window": 32_768}))
        page.goto(path.as_uri())
        return int(re.sub(r"\D", "", page.locator("#fixed").text_content()))

    assert shown(2000) - shown(0) == pytest.approx(2000, rel=0.3)


@pytest.mark.parametrize("width", [420, 1280])
def test_hovering_over_the_chart_gives_a_steps_figures_without_choosing_it(page, open_replay, width):
    page.set_viewport_size({"width": width, "height": 900})
    replay = open_replay(history(30), address="#step=9")
    chart, readout = page.locator("#chart"), page.locator("#readout")
    for x, number in ((5, 1), (chart.bounding_box()["width"] - 5, 31)):
        chart.hover(position={"x": x, "y": 50})
        step = replay.steps[number - 1]
        expect(readout).to_contain_text(
            re.compile(rf"Step {number}\b.*{step.usage.tokens:,}.*{step.uncompacted:,}", re.S)
        )
        expect(readout).to_be_in_viewport(ratio=1)
    expect_step(page, 9)
    page.locator("h1").hover()
    expect(readout).to_be_hidden()


def test_a_page_made_with_a_phrase_opens_on_it_with_the_answer_of_recalls_search(page, saver, open_thread):
    say(with_middleware(scripted(readings(12), window=2048), checkpointer=saver), TASK)
    open_thread(DEEP)
    expect(page.locator("#phrase")).to_have_value(DEEP)
    expect(page.locator("#recall")).to_contain_text("A search for it finds it.")
    page.locator("#stretches .message .link").first.click()
    expect_step(page, 11)


@pytest.mark.parametrize("width", [420, 1280])
def test_enter_brings_a_match_on_screen(page, open_replay, width):
    page.set_viewport_size({"width": width, "height": 800})
    open_replay(history(30), address="#step=11")
    page.locator("#phrase").fill(DEEP)
    for pane in ("view", "transcript"):
        page.locator("#phrase").press("Enter")
        on_screen = page.evaluate("""() => {
            const [range] = CSS.highlights.get("chosen"), { left, top } = range.getBoundingClientRect();
            return [String(range), document.elementFromPoint(left + 2, top + 2)?.closest(".pane")?.id];
        }""")
        assert on_screen == [DEEP, pane]
    expect(page.locator("#matches")).to_have_text("Here: 1 message in view, 1 in the transcript")


def test_the_browsers_own_find_reaches_a_closed_message(page, open_replay):
    # A text fragment is find-in-page by address, which a test can drive.
    open_replay(history(30), address="#step=11:~:text=" + DEEP.replace(" ", "%20"))
    expect(page.locator("details[open] pre", has_text=DEEP)).to_be_in_viewport()


def test_a_step_has_an_address_that_reload_and_back_keep(page, open_replay):
    replay = open_replay(history(30))
    *_, earlier, last = (step for step, _ in replay.compactions)
    page.locator("#previous").click()
    page.locator("#step").press("ArrowLeft")
    page.wait_for_url(f"**#step={earlier - 1}")
    page.locator("#phrase").fill("shelf 3")
    page.wait_for_url("**&find=shelf+3")
    page.reload()
    expect_step(page, earlier - 1)
    expect(page.locator("#phrase")).to_have_value("shelf 3")
    for step in (earlier, last):
        page.go_back()
        expect_step(page, step)


@pytest.mark.parametrize("address", ["#step=999&messages=900-2", "#step=-1&shown=77&find=%5C("])
def test_a_senseless_address_still_opens(page, open_replay, address):
    open_replay(history(2), address=address)
    expect_step(page, 3)


def test_the_keyboard_goes_from_a_summary_to_its_originals_and_back_in_a_few_presses(page, open_replay):
    open_replay(history(100))
    link = page.locator(".record .link").first
    tab_to(page, link, most=12)
    page.keyboard.press("Enter")
    chosen = rows(page, "transcript", ".chosen")
    expect(link).to_have_text(f"Summary of messages 1 to {chosen.count()}")
    expect(chosen.first.locator("summary")).to_be_focused()
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(chosen.nth(2).locator("pre")).to_be_in_viewport()
    expect(chosen.nth(2).locator("pre")).to_contain_text(fact(0))
    tab_to(page, chosen.nth(2).get_by_text("Go to its summary"), most=1)
    page.keyboard.press("Enter")
    expect(link).to_be_focused()


@pytest.mark.parametrize("width", [420, 620, 700, 800, 820, 1280])
def test_the_slider_stays_put_under_a_steady_drag(page, open_replay, width):
    page.set_viewport_size({"width": width, "height": 900})
    open_replay(history(30), address="#step=1")
    slider, steps = page.locator("#step"), []
    box = slider.bounding_box()
    page.mouse.move(box["x"] + 2, box["y"] + box["height"] / 2)
    page.mouse.down()
    for part in range(21):
        page.mouse.move(box["x"] + box["width"] * part / 20, box["y"] + box["height"] / 2)
        steps.append(int(slider.input_value()))
        assert slider.bounding_box() == box
    page.mouse.up()
    assert (steps[0], steps, steps[-1]) == (1, sorted(steps), 31)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.wait_for_url("**#step=31")
    page.go_back()
    expect_step(page, 1)


@pytest.mark.parametrize("width", [420, 700, 1280])
def test_the_target_of_a_link_comes_on_screen(page, open_replay, width):
    page.set_viewport_size({"width": width, "height": 700})
    open_replay(history(100))
    link, original = page.locator(".record .link").last, rows(page, "transcript", ".chosen").first
    link.click()
    expect(original.locator("summary")).to_be_in_viewport(ratio=0.9)
    original.locator(".link").click()
    expect(link).to_be_in_viewport(ratio=0.9)


@pytest.mark.parametrize("pane", ["transcript", "view"])
def test_an_open_message_stays_open_and_on_screen_as_the_step_changes(page, open_replay, pane):
    compaction = open_replay(history(30)).compactions[1][0]
    page.locator("#step").fill(str(compaction))
    message = rows(page, pane).filter(has=page.locator("summary i", has_text=re.compile(f"^{2 * compaction - 1}$")))
    message.locator("summary").click()
    expect(message.locator("pre")).to_be_in_viewport()
    for step in (compaction + 1, 1, compaction + 2, *([31] if pane == "transcript" else [])):
        page.locator("#step").fill(str(step))
        if step > 1:
            expect(message.locator("pre")).to_be_in_viewport()


def test_a_long_summary_has_no_box_of_its_own_to_scroll(page, saver, open_thread):
    summary = "\n".join(f"- Shelf {number} is fine." for number in range(30))
    say(with_middleware(scripted(readings(30), window=8192, summarize=summary), checkpointer=saver), TASK)
    open_thread()
    shown = page.locator(".record pre").first
    expect(shown).to_contain_text("Shelf 29 is fine.")
    assert shown.evaluate("node => node.clientHeight >= node.scrollHeight && node.clientHeight > 400")


def test_documents_are_shown_and_blocks_keep_their_order(page, open_replay):
    content = [
        {"type": "text", "text": "Before."},
        {"type": "image", "url": "first.png"},
        {"type": "text", "text": "Between."},
        {"type": "document", "title": "terms", "source": {"type": "text", "data": "Pay in May."}},
        {"type": "file", "mime_type": "text/plain", "base64": base64.b64encode(b"Sign in June.").decode()},
        {"type": "text", "text": "After."},
    ]
    open_replay([HumanMessage(content)])
    order = re.compile(r"Before\..*first\.png.*Between\..*terms.*Pay in May\..*Sign in June\..*After\.", re.DOTALL)
    expect(page.locator("pre")).to_have_text([order, order])


def test_a_request_of_three_messages_is_counted_as_in_view(page, open_replay):
    open_replay([HumanMessage(TASK), HumanMessage("Be quick."), HumanMessage("Skip none."), *rounds(20)])
    for position in range(3):
        expect(rows(page, "transcript").nth(position)).to_have_attribute("data-state", "whole")
    out = rows(page, "transcript").count() - 3 - (rows(page, "view").count() - 1)
    expect(page.locator("#transcript-size")).to_contain_text(f", {out} out of view")
    expect(rows(page, "view").first.get_by_text("Original: message")).to_have_count(3)


def test_each_colour_of_a_row_is_in_its_legend(page, open_replay):
    open_replay([*history(20), *rounds(1, 5000, first=20)], address="#step=22")
    edges = "all => all.map(node => getComputedStyle(node).borderLeft)"
    for section in page.locator("section").all():
        legend = section.locator(".legend span").evaluate_all(edges)
        assert len(set(legend)) == 3
        assert set(section.locator("details").evaluate_all(edges)) == set(legend)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_enough_contrast(page, open_replay, scheme):
    page.emulate_media(color_scheme=scheme)
    open_replay([SystemMessage("Be brief. " * 550), *history(9)], address="#step=9&find=shelf+1&messages=2-6")
    contrasts = page.evaluate(CONTRASTS)
    assert len(contrasts) > 100
    assert [(text, ratio) for text, ratio in contrasts if ratio < 4.5] == []


def test_right_to_left_text_runs_from_the_right(page, open_replay):
    open_replay([HumanMessage("איפה הארגז?"), AIMessage("On shelf 3."), HumanMessage("أين الصندوق؟")])
    for selector in ("summary span", "pre"):
        directions = rows(page, "view").locator(selector).evaluate_all("all => all.map(n => n.matches(':dir(rtl)'))")
        assert directions == [True, False, True]


def test_a_real_models_summaries_are_shown_as_they_were_sent(page, path, saver, open_thread, llama_url):
    # A short prompt, short prose and a short answer, since the model runs on one core.
    summarizer = ChatOpenAI(model="smol135M", base_url=llama_url, api_key="none", temperature=0)
    prompt = "{{ transcript }}\n\nSay in one sentence what happened above."
    report = "The ladder by the north door is broken, and the paint has gone to the wrong shelf. " * 8
    model = scripted([report, report], window=2048)
    agent = with_middleware(
        model, checkpointer=saver, summarizer=summarizer, summary_prompt=prompt, max_summary_tokens=64
    )
    for text in (TASK, "And the other hall?", "Is that all?", "Thank you.", "/compact", "Go on."):
        say(agent, text)
    summary = open_thread().ledger.summaries[0]
    assert summary.author == "model"
    assert views_in(path) == sent(model.requests)
    expect(page.locator("h1")).to_contain_text("As sent")
    expect(page.locator(".record pre").first).to_have_text(summary.text)
    page.locator("#phrase").fill(summary.text[:300])
    expect(rows(page, "view").first).to_have_class("match")
    page.locator(".record .link").first.click()
    expect(rows(page, "transcript", ".chosen")).to_have_count(summary.count)


def test_the_end_has_the_last_reply(page, open_replay):
    open_replay([*history(2), AIMessage("All is in place.")])
    page.locator("#end").click()
    page.reload()
    expect(rows(page, "view").last).to_contain_text("All is in place.")


def test_a_warning_is_on_the_first_screen(page, open_replay):
    replay = open_replay([SystemMessage("Be brief. " * 550), *history(5)])
    expect(page.locator(".warning")).to_have_text(replay.warnings)
    expect(page.locator(".warning").last).to_be_in_viewport()


def test_text_stays_text(page, open_replay):
    messages = [HumanMessage(MARKUP), AIMessage(MARKUP), HumanMessage(TASK), *rounds(10)]
    messages[4].name = MARKUP
    open_replay(messages, title=MARKUP)
    assert rows(page, "transcript").first.locator("pre").text_content() == MARKUP
    assert page.title() == f"{MARKUP} · lg-compact"
    page.locator("#phrase").fill(fact(0))
    expect(page.locator("#stretches")).to_contain_text("onerror")
    expect(page.locator("img, pre *, summary span *, summary b *, #stretches span *")).to_have_count(0)


def test_5000_messages_are_listed_and_only_those_on_screen_are_laid_out(page, open_replay):
    open_replay(history(2500, tokens=1), 8192)
    page.locator("#step").press("End")
    listed = rows(page, "transcript")
    expect(listed).to_have_count(5001)
    expect(listed.last).to_be_in_viewport()
    laid_out = "all => all.filter(row => row.checkVisibility({contentVisibilityAuto: true})).length"
    assert listed.evaluate_all(laid_out) < 300
    page.locator(".record .link").first.click()
    expect(listed.first).to_be_in_viewport()


@pytest.mark.parametrize("width", [420, 700, 1280])
def test_the_transcript_opens_at_its_newest_message(page, open_replay, width):
    page.set_viewport_size({"width": width, "height": 700})
    open_replay(history(40), address="#step=28&find=shelf")
    page.locator("#transcript").scroll_into_view_if_needed()
    expect(rows(page, "transcript").last).to_be_in_viewport()
