"""Diffs, code and Markdown as HTML, on real commits."""

import os
import random
import re
from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.jobs.home import Home
from orchestrator.jobs.store import Store
from orchestrator.review.forecast import changes_of
from orchestrator.web.costs import costs, first_day
from orchestrator.web.diff.files import file_diff, file_tree, moved_line
from orchestrator.web.diff.rows import window
from orchestrator.web.syntax import changed_words, highlight, lexer_for_file, pair_lines
from orchestrator.web.text import code_html, markdown
from sandbox.git.repository import Repository
from tests.web.support import text_of


def diff_of(world, before, after, name="file.py"):
    base, head = (world.commit({name: content}) for content in (before, after))
    return file_diff(Repository(world.repo / ".git"), base, head, 0)


def every_line(diff, *where):
    """What a reader gets who opens every gap."""
    for part in window(diff, *where):
        if part.kind == "lines":
            yield part
        else:
            yield from every_line(diff, part.start, part.stop, part.kind == "gap")


@pytest.mark.parametrize("seed", range(6))
def test_the_windows_of_a_diff_add_up_to_both_files(world, seed):
    chance = random.Random(seed)
    world.git("config", "diff.interHunkContext", "9")
    world.git("config", "diff.noprefix", "true")
    old = [chance.choice(["", "-- a", "++ b", "@@ -1 +1 @@", f"x = {n}"]) for n in range(900)]
    new = list(old)
    for _ in range(3**seed):
        at = chance.choice([0, len(new), chance.randrange(len(new) + 1)])
        new[at : at + chance.randrange(4)] = [f"y = '<{at}>'"] * chance.choice(
            [1, 2, 0, 400 >> seed]
        )
    new.append("last")
    diff = diff_of(world, "\n".join(old) + "\n", "\n".join(new))

    parts = list(every_line(diff))
    for side, lines in (("old", old), ("new", new)):
        shown = [(row.number, text_of(row.html)) for part in parts for row in getattr(part, side)]
        assert shown == list(enumerate(lines, 1))
    for part in parts:
        assert part.changed or all(text_of(a.html) == text_of(b.html) for a, b in part.pairs)
    assert parts[-1].new[-1].lacks_newline


def test_a_hunk_inside_a_long_string_is_coloured_as_one(world):
    source = '"""\n' + "prose\n" * 20 + 'if {}\n"""\n'
    diff = diff_of(world, source.format("so"), source.format("not"))
    changed = next(part for part in window(diff) if part.kind == "lines" and part.changed)
    assert "keyword" not in changed.new[0].html and "string" in changed.new[0].html


def test_what_would_be_invisible_is_spelled_out(world):
    diff = diff_of(world, "a = 1\nb = 2\r\n", "a = 1\r\nb = '\u202e'\r\n" + "c" * 6000 + "\n")
    first, second, third = next(window(diff)).new
    assert text_of(first.html) == "a = 1U+000D"
    assert text_of(second.html) == "b = 'U+202E'U+000D"
    assert third.cut_chars == 1000


@pytest.mark.parametrize(
    ("before", "after", "shown"),
    [
        (b"caf\xe9\n", b"caf\xe8\n", ["caf0xE9", "caf0xE8"]),
        (b"a\n", b"a\nb\r\n", ["a", "a", "bU+000D"]),
        (b"", b"a\r\n", ["aU+000D"]),
        (b"a\r\n", b"a\r\nb\n", ["aU+000D", "aU+000D", "b"]),
        (b"a\r\n", b"b\r\n", ["a", "b"]),
    ],
)
def test_bytes_and_line_endings_can_be_told_apart(world, before, after, shown):
    parts = window(diff_of(world, before, after))
    assert [text_of(line.html) for part in parts for line in (*part.old, *part.new)] == shown


@pytest.mark.parametrize("seed", range(2))
def test_a_line_is_followed_into_another_version(world, seed):
    chance, old = random.Random(seed), [f"line {n}" for n in range(60)]
    new = [each for line in old for each in chance.choice([[line]] * 4 + [[], ["x", line], ["y"]])]
    diff = diff_of(world, "\n".join(old) + "\n", "\n".join(new) + "\n")
    repository, blobs = diff.old.repository, (diff.old.blob, diff.new.blob)
    moved, kept = zip(*(moved_line(repository, *blobs, n) for n in range(1, 61)), strict=True)
    assert list(moved) == sorted(moved) and moved[0] >= 1 and moved[-1] <= len(new)
    assert list(kept) == [line in new for line in old]
    assert all(new[at - 1] == line for line, at in zip(old, moved, strict=True) if line in new)


def test_each_kind_of_file_is_shown(world, site):
    world.commit({"was-file": "text\n", "moved.txt": "same\n" * 9, "gone.txt": "bye\n"})
    job = world.run(
        "git mv moved.txt 'new [name]*.txt'; rm gone.txt was-file;"
        " mkdir was-file; touch was-file/empty;"
        " chmod +x app.txt; ln -s app.txt link.png; printf '\\0\\1' > blob.bin;"
        " printf 'caf\\351\\n' > \"$(printf 'caf\\351')\"; yes | head -c 9000000 > huge.txt"
    )
    changes = changes_of(Repository(world.repo / ".git"), job.base_commit, job.head_commit)
    shown = {
        change.path: text_of(site.part(job, "file", index=index, layout="split").text)
        for index, change in enumerate(changes)
    }
    expected = {
        "new [name]*.txt": "moved.txt → new [name]*.txt",
        "gone.txt": "bye",
        "was-file": "deleted",
        "was-file/empty": "An empty file",
        "app.txt": "file → executable",
        "link.png": "symbolic link",
        "blob.bin": "Binary file, 2 Bytes",
        os.fsdecode(b"caf\xe9"): "caf0xE9",
        "huge.txt": "Too large to show",
    }
    assert shown.keys() == expected.keys()
    for path, words in expected.items():
        assert words in shown[path]


def test_a_folder_that_holds_only_a_folder_shares_its_row(world):
    base = world.git("rev-parse", "HEAD")
    head = world.commit({"a/b/c/one": "", "a/b/c/two": "2", "top": "3"})
    changes = changes_of(Repository(world.repo / ".git"), base, head)
    folder, top = file_tree(changes, range(3))
    assert (folder.name, top.name, top.index) == ("a/b/c", "top", 2)
    assert [(node.name, node.index) for node in folder.children] == [("one", 0), ("two", 1)]


def test_only_the_changed_words_are_marked():
    old, new = "total = price * count", "total = unit price * amount"
    removed, added = changed_words(old, new)
    assert [old[start:stop] for start, stop in removed] == ["count"]
    assert [new[start:stop].strip() for start, stop in added] == ["unit", "amount"]
    assert changed_words("import os", "return [1, 2, 3]") == ([], [])


def test_a_line_is_paired_with_its_like_across_added_and_removed_lines():
    old, new = (
        ["def f(a, b):", "log(a)", "return a + b"],
        ["@cache", "def f(a, c):", "return a + c"],
    )
    assert pair_lines(old, new) == [(None, 0), (0, 1), (1, None), (2, 2)]


CODE = st.text("ab <>&\"'/=#{}\t\\é", max_size=40)


@settings(deadline=None, max_examples=150, database=None)
@given(CODE, CODE, st.sampled_from(["a.py", "a.html", "a.md", "a.yaml", "a.c", "a"]))
def test_colours_and_marks_never_change_the_text(old, new, name):
    markup = code_html(highlight([new], lexer_for_file(name))[0], changed_words(old, new)[1])
    assert text_of(markup) == new
    assert set(re.findall(r"</?(\w*)", markup)) <= {"span", "mark"}
    assert markup.count("<mark>") == markup.count("</mark>")


def test_markdown_has_no_markup_of_its_author():
    shown = markdown(
        "# Done\n<script>x</script>\n\n![logo](https://example.invalid/a.png)"
        " [run](javascript:x) [file](/etc/hosts) [site](https://example.invalid)\n\n"
        '| a |\n|--:|\n| **b** |\n\n```"><i>\n<b>\n```'
    )
    tags = {"h3", "p", "a", "table", "thead", "tbody", "tr", "th", "td", "strong", "pre", "code"}
    assert set(re.findall(r"<(\w+)", shown)) == tags
    assert re.findall('href="(.*?)"', shown) == ["https://example.invalid"]
    assert "style=" not in shown and "[image: logo]" in shown


def test_the_plot_stacks_agents_and_counts_unknown_costs_apart(world):
    store, today = Store(Home.find()), date.today()
    rows = [(0, "codex", 3.0), (0, "claude", 1.0), (1, "codex", 2.0), (30, "codex", 9.0)]
    for run, (age, agent, cost) in enumerate([*rows, (0, "agy", None), (0, "shell", None)]):
        values = ("job", run, str(today - timedelta(age)), agent, "repo", cost)
        store.database.execute("INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?)", values)
    plot = costs(store, today - timedelta(29), today, "", "")
    assert list(plot.agents.items()) == [("codex", 5.0), ("claude", 1.0)]
    assert [(bar.column, bar.bottom, bar.height) for bar in plot.bars] == [
        (28, 0, 0.5),
        (29, 0, 0.25),
        (29, 0.25, 0.75),
    ]
    assert plot.unknown_runs == 1
    earlier = costs(store, None, today - timedelta(1), "repo", "codex")
    assert (earlier.first, earlier.repositories) == (today - timedelta(30), {"repo": 11.0})
    assert costs(store, date.min, date.max, "", "").columns == 54
    assert first_day("week", date(2026, 1, 1)) == date(2025, 12, 29)
