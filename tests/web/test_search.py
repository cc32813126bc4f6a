"""Finding jobs in the list: by any word, over the whole history."""

import json
import sqlite3
import subprocess
from contextlib import closing
from datetime import timedelta

from orchestrator.jobs.home import Home
from orchestrator.jobs.store import Store
from tests.web.support import EDIT


def add_history(job, count, **changes):
    """Copies of a job that has ended, each just after the last."""
    store = Store(Home.find())
    record = store.get(job.id)
    for number in range(count):
        own = {"id": f"{number:08x}", "name": f"old-{number}"}
        own["touched_at"] = record.touched_at + timedelta(microseconds=number + 1)
        store.save(record.model_copy(update=own | changes))


def test_any_word_of_a_prompt_a_follow_up_a_summary_or_a_row(world, site):
    other = world.make_repo(world.root / "elsewhere")
    prompt = f"{'padding ' * 40} Zebra \"quo*ted\" Straße 日本語 c++\n$ echo su''mmed; {EDIT}"
    wordy = world.run(prompt, name="wordy", agent="scripted", model="big-model", cwd=str(other))
    world.api.follow_up_job(wordy.id, "giraffe")
    world.wait(wordy.id)
    failing = world.run(EDIT, name="failing", checks=["false"])
    nothing = world.run("true", name="nothing")

    def found(words, **more):
        return list(site.rows(q=words, **more))

    assert found("To review") == ["wordy"]
    world.api.discard_job(wordy.id)
    add_history(nothing, 25, touched_at=world.job(nothing.id).created_at + timedelta(days=1))
    assert "wordy" not in site.rows()
    for words in ("zebra", "GIRAFFE summed", "elsewhere", "big-model", wordy.branch, "Discarded"):
        assert found(words) == ["wordy"], words
    for words in ('"quo*ted"', "STRASSE", "日本", "c++", "zeb\0ra"):
        assert found(words) == ["wordy"], words
    for words in ('"', "*"):
        assert found(words) == ["wordy"], words
    for words in ("zebra OR failing", "text:zebra", "NEAR(zebra)", "%", "'; --", "To review"):
        assert found(words) == [], words
    assert found("check failed") == found("", show="checks failed") == ["failing"]
    assert len(found("No changes", done=100)) == 26
    assert found("", show="discarded") == found("", agent="scripted") == ["wordy"]
    assert found("", repo=str(other)) == ["wordy"]
    assert all(f">{name}</option>" in site.screen("/") for name in ("scripted", "elsewhere"))

    # Whatever rewrites a record, such as an upgrade, need not know of the search.
    with closing(sqlite3.connect(world.state / "sidebranch.db")) as database, database:
        [(text,)] = database.execute("SELECT record FROM jobs WHERE id = ?", (nothing.id,))
        record = json.dumps(json.loads(text) | {"prompt": "okapi"})
        database.execute("UPDATE jobs SET record = ? WHERE id = ?", (record, nothing.id))
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
    Home.find().signal_change()
    assert found("okapi") == ["nothing"]

    def stored():
        # Not in this process: closing the file would drop its SQLite locks.
        return subprocess.check_output(["cat", *world.state.glob("sidebranch.db*")])

    assert found("zebra") == ["wordy"] and b"zebra" in stored()
    assert world.cli("discard", wordy.id, "--purge").returncode == 0
    assert b"zebra" not in stored()
    assert found("zebra") == [] and found(failing.id) == ["failing"]


def test_the_latest_decision_leads(world, site):
    first = world.run(EDIT, name="first")
    add_history(world.run("true"), 21)
    world.api.merge_job(first.id)
    assert list(site.rows())[:2] == ["first", "old-20"]
    assert "Show older jobs" in site.screen("/")
