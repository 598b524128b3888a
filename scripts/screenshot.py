"""Write docs/report.png: the HTML report of a scripted agent that reads this package. It needs Chromium."""

import shutil
import tempfile
from pathlib import Path

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from playwright.sync_api import sync_playwright

from lg_compact.cli.replay import play
from lg_compact.cli.report import write_report
from lg_compact.cli.transcripts import Conversation

ROOT = Path(__file__).parent.parent
FOLDERS = ("core/history", "core/ladder", "engine")


def review() -> list[BaseMessage]:
    """Return a conversation in which each step reads one source file."""
    messages = [SystemMessage("You review Python code."), HumanMessage("Find out how a message gets its ref.")]
    paths = [path for folder in FOLDERS for path in sorted((ROOT / "lg_compact" / folder).glob("[a-z]*.py"))]
    for number, path in enumerate(paths):
        call = {"name": "read_file", "args": {"path": str(path.relative_to(ROOT))}, "id": f"call{number}"}
        result = ToolMessage(path.read_text(), name="read_file", tool_call_id=f"call{number}")
        messages += [AIMessage("", tool_calls=[call]), result]
    return [*messages, AIMessage("A ref is the start of a hash of the message's content.")]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        report = Path(folder, "report.html")
        write_report(report, "review.json", play(Conversation(review()), None, {"window": 16_384}))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.goto(report.as_uri())
        page.locator("#phrase").fill("def fingerprint")
        page.get_by_role("button", name="End", exact=True).click()
        page.get_by_role("button", name="‹ Compaction").click()
        page.screenshot(path=ROOT / "docs" / "report.png")


if __name__ == "__main__":
    main()
