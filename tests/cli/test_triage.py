"""Several jobs in a terminal: they go by their names, and every hint can be pasted."""

import json
import re
import shlex

from tests.support.plans import run_plan, set_line


def paste(world, text, start):
    """Run the command in `text` that begins with these words."""
    [command] = re.findall(rf"sidebranch ({start}[^`\n]*)", text)
    result = world.cli(*shlex.split(command, comments=True))
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_a_plan_is_triaged_landed_and_taken_back_by_pasting_its_hints(world):
    tasks = {"left": set_line(1, "left"), "my docs": "touch docs", "right": set_line(1, "right")}
    tasks |= {"broken": "touch broken"}
    plan = 'agent = "shell"\nsetup = "printf install; echo ing"\nchecks = ["test ! -e broken"]\n'
    for name, prompt in tasks.items():
        plan += f'[[tasks]]\nname = "{name}"\nprompt = {json.dumps(prompt)}\n'
    plan += '[[tasks]]\nname = "above"\nprompt = "true"\nafter = ["broken"]\n'
    planned = world.cli("plan", "-", stdin=plan)
    assert "above: held back" in planned.stderr
    assert "installing" not in planned.stderr and "broken: checks failed" in planned.stderr
    rows = [re.split(" {2,}", each)[:2] for each in planned.stdout.splitlines()[1:5]]
    assert rows == [
        ["right", "conflicts with left"],
        ["broken", "red"],
        ["left", "ready"],
        ["my docs", "ready"],
    ]
    assert "sidebranch merge" not in paste(world, planned.stdout, "show")
    assert "sidebranch merge 'my docs' " in world.cli("wait", "my docs", "broken").stdout
    assert re.search(r"FILE +left +right", world.cli("compare", "right", "left").stdout)

    merged = paste(world, planned.stdout, "merge")
    assert re.findall("Merged ([a-z ]+) ", merged) == ["left", "my docs"]
    assert "Undid: Squashed left, my docs into main" in paste(world, merged, "undo")

    discarded = world.cli("discard", "broken", "right").stdout
    assert "Undid: Discarded broken, right" in paste(world, discarded, "undo")
    world.cli("discard", "broken")
    assert "Undid: Discarded broken" in paste(world, world.cli("merge", "broken").stderr, "undo")


def test_a_conflict_names_only_its_cause_and_so_do_the_markers(world, edit_line):
    tasks = {"far": set_line(10, "far"), "other": "touch a", "left": set_line(1, "left")}
    tasks |= {"right": set_line(1, "right") + "; mkdir a; touch a/b", "late": set_line(20, "late")}
    jobs = run_plan(world, **tasks)
    edit_line(world, 20, "mine")
    world.git("commit", "-qam", "Mine")
    results = world.api.merge_jobs(list(jobs), dry_run=True).results
    errors = {each.name: each.error for each in results if each.error}
    assert [each.job_id for each in results] == [job.id for job in jobs.values()]
    assert errors["right"]["job_ids"] == [jobs["other"].id, jobs["left"].id]
    assert errors["late"]["message"].startswith("Job late conflicts with main in app.txt.")

    refused = world.cli("merge", "far", "other", "left", "right").stderr
    assert "Job right conflicts with other, left in a, app.txt." in refused
    paste(world, refused, "follow-up")
    worktree = jobs["right"].worktree
    markers = "<<<<<<< right\nright\n=======\nleft\n>>>>>>> main\n"
    assert world.read("app.txt", worktree).startswith(markers)
    assert world.read("a~main", worktree) == ""
