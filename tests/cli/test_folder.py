from pathlib import Path

import pytest

from lg_compact.cli.folder import Folder


@pytest.fixture
def tools():
    root = Path("project")
    root.mkdir()
    Path("private.txt").write_text("the safe's code")
    (root / ".key").write_text("the safe's code")
    (root / "notes.txt").write_text("the safe is grey")
    links = {"ping": "pong", "pong": "ping", "parent": "..", "key": ".key", "alias": "notes.txt"}
    links["detour"] = "ping/../parent/private.txt"
    for name, target in links.items():
        (root / name).symlink_to(target)
    return {tool.name: tool for tool in Folder(root).tools()}


@pytest.mark.parametrize("name", ["read_file", "list_files"])
@pytest.mark.parametrize(
    "path",
    ["ping", "detour", "ping/../key", "pong/../parent", "pong/../parent/private.txt", "../nothing"],
)
def test_no_path_leads_out_of_the_folder_or_tells_what_is_there(tools, name, path):
    assert "hidden or outside" in tools[name].invoke({"path": path})


def test_only_links_that_stay_inside_are_listed_and_searched(tools):
    assert tools["list_files"].invoke({}) == "alias\nnotes.txt"
    found = tools["search_files"].invoke({"text": "safe"})
    assert found == "alias:1: the safe is grey\nnotes.txt:1: the safe is grey"
