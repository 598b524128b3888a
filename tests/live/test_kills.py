"""SIGKILL at random points loses nothing. LG_COMPACT_TEST_KILLS says how many kills."""

from tests.production.kills import KILLS, kill_and_resume


def test_kills_on_sqlite(tmp_path_factory):
    landed = kill_and_resume(tmp_path_factory.mktemp)
    print(f"{KILLS} kills, by what the process did last: {dict(landed)}")
    assert landed["summary"] + landed["lg_compact.progress"] > 0, "no kill fell inside a compaction"
