"""Record what this checkout stores and offers, as fixtures/releases/NUMBER.

Run it with the project's Python, on the commit of the release. It needs the dev and cluster
extras, and a working `bwrap`.
"""

import argparse
import getpass
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
import zlib
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.releases import interface, stored
from tests.support.mcp import connect
from tests.support.world import SIDEBRANCH, World, signal_all, wait_until

ROOT = interface.ROOT  # of the source that is recorded
UNSETTLED = ("running", "running-confined", "queued")
KEPT = (*stored.REPOSITORIES, "state", "remote.git", "config.toml")
VARIABLES = ("SIDEBRANCH_", "MCP_", "TEMPORAL_")
# A code is any other word in capitals that both the source and the docs have, except these.
NO_CODE = (
    r"\w*(KEY|TOKEN|URL|HOME|DIR|PATH|ENV|COLOR|SOCK|PROXY)|SIG\w+|UV_\w+|GOBIN|BUILT_IN|ACP_AGENTS"
)
UNDOCUMENTED_CODES = {"ATTEMPT_KEPT", "CHECKS_SKIPPED", "REQUEST_NOT_OPENED", "UNPUSHED_COMMITS"}
APP_COMMANDS = """\
setup = "mkdir -p node_modules && cp lock.txt node_modules/installed"
setup_inputs = ["lock.txt"]
format = "sed -i 's/ *$//' *.txt"
preview = "python3 -m http.server --bind 127.0.0.1 $SIDEBRANCH_PORT"

[checks]
installed = "cmp lock.txt node_modules/installed && test -e .env"
apart = "test ! -e left.txt -o ! -e right.txt"
"""


@contextmanager
def fresh_world():
    before = dict(os.environ)
    world = World(Path(tempfile.mkdtemp(prefix="world-")).resolve())
    world.home.mkdir()
    os.environ.clear()
    os.environ.update(world.variables(), PATH=os.defpath, TZ="UTC")
    os.environ["PATH"] = stored.install_agents(world)
    try:
        world.furnish()
        world.make_repo(None, "--template=")
        yield world
    finally:
        world.clear_away()
        os.environ.clear()
        os.environ.update(before)


def writes(name):
    return f"echo {name} > {name}.txt; echo Wrote {name}"


def run_plain_jobs(world):
    def run(name, command=None, **arguments):
        return world.run(command or writes(name), name=name, **arguments)

    run("pending", f"sed -i 2s/2/two/ app.txt; git commit -qam 'Spell two'; {writes('pending')}")
    run("conflicting", "sed -i 10s/10/ten/ app.txt")
    run("empty", "echo Nothing to do")
    run("failed", f"{writes('failed')}; exit 3")
    run("timeout", f"{writes('timeout')}; sleep 60", timeout_seconds=2)
    run("failed-checks", checks=["test -e mended.txt"], fix_attempts=1)
    run("scratch", scratch=True)
    run("dependent", "cp dependency.txt dependent.txt", after=[run("dependency").id])
    for job in world.api.start_attempts(writes("attempt"), ["shell"] * 2, name="attempt").jobs:
        world.wait(job.id)
    for name in ("squashed", "applied", "published", "discarded", "pruned", "undone"):
        run(name)
    run("merged", f"{writes('merged')}; git add .; git commit -qm 'Its own commit'")

    world.api.kill_job(world.start_held(writes("killed"), name="killed").id)
    world.start_held(writes("interrupted"), name="interrupted")
    kill_processes(world)
    world.wait("interrupted")


def run_agents(world):
    """With a cost, a fallback and a conversation; and through the compatibility tools."""
    prompt = "$ echo claude > claude.txt; reply 0.5 Done"
    world.run(prompt, name="claude", agent="claude:limited", fallback=["claude"], max_cost_usd=5)
    with connect(world) as client:
        ask = client.ok("ask_codex", prompt="Answer")["job"]
        task = "$ echo extension > extension.txt; reply 0.125 Extended"
        client.ok("spawn_extension", task=task, name="extension")
    world.wait(ask["id"])
    world.wait("extension")
    return ask["id"]


def run_special_jobs(world):
    """The user's edit of line 19 stays uncommitted."""
    world.write({"app.txt": world.read("app.txt").replace("19\n", "nineteen\n")})
    world.run("sed -i 5s/5/five/ app.txt", name="captured")

    commit = "echo {0} > {0}.txt; git add {0}.txt; git commit -qm 'Commit in private'"
    world.configure('confinement = "required"')
    world.run(commit.format("confined"), name="confined")
    held = f"{commit.format('private')}; {writes('running-confined')}"
    world.start_held(held, name="running-confined")
    world.configure()
    world.start_held(writes("running"), name="running")

    commands = (
        'setup = "echo built > built.log"\n[checks]\nbuilt = "test -e built.log -a -e .env"\n'
    )
    files = {".sidebranch.toml": commands, ".worktreeinclude": ".env\n"}
    world.commit(files | {".gitignore": ".env\n*.log\n"}, "Set up")
    world.write({".env": "MODE=test\n"})
    assert world.cli("trust", "--yes").returncode == 0
    world.run(writes("prepared"), name="prepared")


def decide(world):
    edited = world.read("app.txt").replace("10\n", "TEN\n")
    world.commit({"app.txt": edited.replace("nineteen", "19")}, "Shout ten")
    world.write({"app.txt": edited})
    world.git("init", "-q", "--bare", "--template=", world.root / "remote.git")
    world.git("remote", "add", "origin", world.root / "remote.git")
    assert world.cli("publish", "published").returncode == 0

    api = world.api
    api.undo_operation(api.discard_job("undone").operation_id)
    world.write({"by-hand.txt": "by hand\n"}, cwd=world.job("discarded").worktree)
    api.discard_job("discarded")
    api.merge_job("pruned", keep=True)
    api.prune_jobs()
    api.merge_job("merged", strategy="merge")
    api.merge_job("squashed", message="Land the squashed job")
    api.merge_job("applied", strategy="apply")


def leave_a_spare(world):
    """Only a large repository gets one. Its index tells the size, so the files need not exist."""
    index = world.repo / ".git/index"
    small, blob = index.read_bytes(), world.git("rev-parse", "HEAD:README.md")
    entries = "".join(f"100644 {blob}\tmany/{number}\n" for number in range(2000))
    git = ["git", "-C", world.repo, "update-index", "--index-info"]
    subprocess.run(git, input=entries.encode(), check=True)
    world.run("true", name="before-spare", base="main")
    wait_until(lambda: list(world.state.rglob("*.ready")), "the spare")
    index.write_bytes(small)


def run_app_jobs(world):
    """Run jobs in a second repository, which has every kind of command and keeps set-up spares."""
    app = world.make_repo(world.root / "my app", "--template=")
    files = {".sidebranch.toml": APP_COMMANDS, ".worktreeinclude": ".env\n", "lock.txt": "1\n"}
    world.commit(files | {".gitignore": ".env\nnode_modules/\n"}, "Set up", cwd=app)
    world.write({".env": "MODE=test\n"}, cwd=app)
    assert world.cli("trust", "--yes", cwd=app).returncode == 0

    def run(name, command=None, **arguments):
        job = world.run(command or writes(name), name=name, cwd=str(app), **arguments)
        assert job.status == "completed", job
        return job

    def run_and_refill(name):
        job = run(name)
        wait_until(lambda: not world.processes(), "the spares to be set up")
        return job

    world.configure('confinement = "required"')
    run("confined-prepared", f"echo MODE=edited > .env; {writes('confined-prepared')}")
    world.configure()
    run("formatted", "echo 'formatted   ' > formatted.txt")
    world.write({"stale.txt": "by hand\n"}, cwd=run("stale").worktree)

    finding = {"path": "reviewed.txt", "line": 1, "severity": "high", "text": "Say more"}
    verdict = json.dumps(json.dumps({"decision": "request_changes", "findings": [finding]}))[1:-1]
    reply = f"$ reply 0.25 '{verdict}'"  # the reviewer finds this line in the task that it is shown
    reviewed = run("reviewed", f"{writes('reviewed')}\n: <<'END'\n{reply}\nEND", reviewer="claude")
    assert reviewed.verdict, reviewed
    run("review", reply, agent="claude", reviews=reviewed.id)

    previewed = run("previewed")
    for options in ((), ("--stop",)):
        result = world.cli("preview", previewed.id, *options, cwd=app)
        assert result.returncode == 0, result.stderr

    world.write({"uncommitted.txt": "the user's\n"}, cwd=app)
    run("captured-checked", checks=["test -e lock.txt"])

    stack = [run(name).id for name in ("stacked-1", "stacked-2")]
    assert world.cli("merge", *stack, cwd=app).returncode == 0
    failed = run("failed-merge", writes("left"))
    world.commit({"right.txt": "right\n"}, "Move on", cwd=app)
    assert "CHECKS_FAILED" in world.cli("merge", failed.id, "--json", cwd=app).stdout

    wait_until(lambda: not world.processes(), "the spares to be set up")
    run_and_refill("before-set-up-spare")
    job = run_and_refill("took-spare")
    assert "done ahead" in world.api.get_job_log(job.id).text


def search_the_page(world):
    """A search makes the review page write its index."""
    command = [SIDEBRANCH, "web", "--no-open"]
    with subprocess.Popen(command, cwd=world.repo, stdout=subprocess.PIPE, text=True) as server:
        try:
            urllib.request.urlopen(f"{server.stdout.readline().strip()}&q=Wrote").close()
        finally:
            server.terminate()


def kill_processes(world):
    def are_gone():
        signal_all(processes := world.processes(), signal.SIGSTOP, signal.SIGKILL)
        return not processes

    wait_until(are_gone, "the jobs' processes to end")


def build(world):
    """Return the ids of the jobs by name."""
    run_plain_jobs(world)
    run_app_jobs(world)
    ask_id = run_agents(world)
    run_special_jobs(world)
    decide(world)
    leave_a_spare(world)
    search_the_page(world)
    world.configure("max_running = 1")
    world.start(writes("queued"), name="queued")
    world.configure()
    statuses = ("queued", "running", "completed", "failed", "timeout", "killed", "interrupted")
    lists = stored.run_commands(world, [["list", "--all-repos", "--status", s] for s in statuses])
    ids = {}
    for status, page in zip(statuses, lists, strict=True):
        jobs, cursor = page["jobs"], page["next_cursor"]
        while cursor:
            more = world.api.find_jobs(all_repos=True, status=status, cursor=cursor)
            jobs, cursor = jobs + more.model_dump()["jobs"], more.next_cursor
        assert jobs, f"no job is {status}"
        ids |= {"ask" if job["id"] == ask_id else job["name"]: job["id"] for job in jobs}
    kill_processes(world)
    return dict(sorted(ids.items()))


def ask_questions(world, ids):
    """The release's own answers. The first of them recovers the jobs whose processes died."""
    lines = [["show", job_id] for job_id in ids.values()]
    lines += [["diff", ids[name]] for name in ("pending", "captured", "dependent", "prepared")]
    lines += [["diff", ids[name]] for name in ("formatted", "stale", "took-spare", "stacked-2")]
    lines += [["log", ids["failed-checks"], "--part", p] for p in ("activity", "summary", "prompt")]
    lines += [["compare", "attempt-1", "attempt-2"], ["list", "--review", "merged"]]
    lines += [["history"], ["cost"], ["path", "pending"]]
    calls = [
        ["check_job_status", {"job_id": ids["ask"]}],
        ["wait_for_job", {"job_id": ids["ask"]}],
        ["list_jobs", {"status_filter": "all"}],
        ["check_extension", {"id": "extension"}],
        ["list_extensions", {}],
    ]
    printed = stored.run_commands(world, lines)
    assert not [each for each in printed if "error" in each]
    with connect(world) as client:
        tools = [[*call, stored.call_tool(client, *call)] for call in calls]
    return {"commands": list(zip(lines, printed, strict=True)), "tools": tools}


def pack(world, move, path):
    def anonymous(member):
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        member.mtime = int(member.mtime)
        return member

    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        subprocess.run(["cp", "-a", *KEPT, copy], cwd=world.root, check=True)
        for link in copy.glob("state/data/*/*"):
            if link.name == "tmp":  # its folder is outside the world, and is gone after a restart
                link.unlink()
                link.symlink_to(world.root / "emptied")
        # Closing the only connection takes the write-ahead log into the database.
        move.folder(copy)
        for each in copy.rglob("*"):
            if each.is_symlink():
                refuse_traces(world, each, os.readlink(os.fsencode(each)))
            elif each.is_file():
                content = each.read_bytes()
                is_object = stored.is_git_object(each)
                refuse_traces(world, each, zlib.decompress(content) if is_object else content)
        for objects in copy.rglob("objects/pack/*.pack"):
            everything = ["git", "cat-file", "--batch", "--batch-all-objects"]
            content = subprocess.check_output(everything, cwd=objects.parents[2])
            refuse_traces(world, objects, content)
        with tarfile.open(path, "w:xz") as archive:
            for each in KEPT:
                archive.add(copy / each, each, filter=anonymous)


def refuse_traces(world, path, content):
    """Stop at a path, user name or host name of this machine."""
    folders = (world.root.name, ROOT, sys.prefix, sys.base_prefix + "/", tempfile.gettempdir())
    traces = [re.escape(str(each)) + r"\b" for each in folders]
    traces[-1] = rf"(?<![\w/]){traces[-1]}"  # a job's own folder has a tmp too
    for name in map(re.escape, (USER, socket.gethostname())):
        # A short name turns up by chance among binary data, and "root" is also a field's name.
        traces += [rf"/{name}/|{name}@|@{name}\b"]
        traces += [] if b"\0" in content else [rf'\b{name}\b(?!":)']
    if found := re.search("|".join(traces).encode(), content):
        sys.exit(f"{path} holds {found[0]!r}, which belongs to this machine")


def describe(world):
    sections = interface.served(world) | {name: make() for name, make in interface.SECTIONS.items()}
    docs = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md"))
    words = sections.pop("words")
    variables = {word for word in words if word.startswith(VARIABLES)} - set(VARIABLES)
    named = {word for word in words if f"`{word}`" in docs and not re.fullmatch(NO_CODE, word)}
    codes = (named | UNDOCUMENTED_CODES) & words.keys() - variables
    return sections | {
        "variables": {word: {} for word in sorted(variables)},
        "codes": {word: {} for word in sorted(codes)},
    }


def as_lines(value, depth=2):
    """JSON with one entry a line, for a readable diff."""
    if not (depth and value and isinstance(value, dict | list)):
        return json.dumps(value)
    indent = "\n" + "  " * (3 - depth)
    if isinstance(value, list):
        ends, items = "[]", [as_lines(each, depth - 1) for each in value]
    else:
        ends, items = "{}", [f"{json.dumps(k)}: {as_lines(v, depth - 1)}" for k, v in value.items()]
    return ends[0] + indent + f",{indent}".join(items) + indent[:-2] + ends[1]


def git(*arguments):
    return subprocess.check_output(["git", "-C", ROOT, *arguments], encoding="utf-8").strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("number", type=int)
    folder = stored.FOLDER / str(parser.parse_args().number)
    if folder.exists():
        sys.exit(f"{folder} exists. A release is recorded once: give the next number.")
    if git("status", "--porcelain", "--", *interface.PACKAGES):
        sys.exit("The source has uncommitted changes. Record a commit.")
    about = {"commit": git("rev-parse", "HEAD"), "day": str(stored.today()), "unsettled": UNSETTLED}

    with tempfile.TemporaryDirectory() as name:
        draft = Path(name)
        with fresh_world() as world:
            move = stored.Move(world.root, stored.PLACEHOLDER)
            ids = build(world)
            pack(world, move, draft / "world.tar.xz")
            answers = move.json(about | {"ids": ids} | ask_questions(world, ids))
        with fresh_world() as other:
            described = describe(other)
        for file, value in {"answers.json": answers, "interface.json": described}.items():
            content = f"{as_lines(value)}\n".encode()
            refuse_traces(world, file, content)
            (draft / file).write_bytes(content)
        folder.mkdir()
        for file in draft.iterdir():
            (folder / file.name).write_bytes(file.read_bytes())
    print(f"Recorded {len(ids)} jobs in {folder}")


USER = getpass.getuser()  # before a world's environment hides it

if __name__ == "__main__":
    main()
