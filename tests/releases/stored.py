"""Moving a release's recorded world to another folder and day, and asking it questions."""

import hashlib
import json
import os
import re
import secrets
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime
from pathlib import Path

import orchestrator
from tests.support.mcp import connect_http, server_entry
from tests.support.stand_in import SCRIPT as CLAUDE

FOLDER = Path(__file__).resolve().parents[2] / "fixtures/releases"
RELEASES = sorted(path.name for path in FOLDER.iterdir() if path.name.isdecimal())
PLACEHOLDER = Path("/recorded-world")
REPOSITORIES = ("my repo", "my app")
CODEX = """#!/bin/sh
cat >/dev/null
echo asked > ask.txt
echo '{"type":"item.completed","item":{"type":"agent_message","text":"Forty-two"}}'
echo '{"type":"turn.completed","usage":{}}'
"""

# One process for many command lines, since loading the program is most of a command's time.
_COMMANDS = """
import contextlib, json, runpy, sys
for arguments in json.load(sys.stdin):
    sys.argv[1:] = [*arguments, "--json"]
    with contextlib.suppress(SystemExit):
        runpy.run_module("orchestrator.cli", run_name="__main__")
"""


def today():
    return datetime.now(UTC).date()


def read(release, name):
    return json.loads((FOLDER / release / name).read_bytes())


def install_agents(world):
    """Write stand-ins for claude and codex, and return a PATH that has them."""
    folder = world.home / "bin"
    for name, script in {"claude": CLAUDE, "codex": CODEX}.items():
        world.write({name: script}, cwd=folder)
        (folder / name).chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


def run_commands(world, command_lines):
    """What each command line prints with --json."""
    result = subprocess.run(
        [sys.executable, "-P", "-c", _COMMANDS],
        cwd=world.repo,
        input=json.dumps(command_lines),
        capture_output=True,
        encoding="utf-8",
    )
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@contextmanager
def embedded_client(world):
    """A real client and its config. A server in this process is the quickest to start."""
    with orchestrator.EmbeddedServer(world.repo) as server:
        entry = server_entry(server.mcp_config)
        with connect_http(entry) as client:
            yield client, entry


def call_tool(connection, tool, arguments):
    """Both halves of a result: some clients read only the first text."""
    result = connection.call(tool, **arguments)
    text = result.content[0].text
    return {
        "text": json.loads(text) if text.startswith(("{", "[")) else text,
        "structured": result.structured_content,
    }


def repository_key(repo):
    """What stands for the repository in the names of its spare, caches and locks."""
    return hashlib.sha256(os.fsencode(repo / ".git")).hexdigest()[:16]


def is_git_object(path):
    return path.parent.parent.name == "objects" and len(path.parent.name) == 2


class Move:
    """Changes the folder, the dates and the given job ids, wherever they are written."""

    def __init__(self, old, new, later=None, ids=None):
        self._later = later
        keys = {repository_key(old / name): repository_key(new / name) for name in REPOSITORIES}
        self._words = {str(old): str(new), **keys, **(ids or {})}

    def text(self, text):
        if self._later:
            text = re.sub(r"\b20\d\d-\d\d-\d\d", self._shift, text)
        for old, new in self._words.items():
            text = text.replace(old, new)
        return text

    def _shift(self, found):
        return str(date.fromisoformat(found[0]) + self._later)

    def json(self, value):
        return json.loads(self.text(json.dumps(value)))

    def folder(self, top):
        for path in sorted(top.rglob("*"), reverse=True):  # a folder after its files
            if path.is_symlink():
                target = self.text(os.readlink(path))
                path.unlink()
                path.symlink_to(target)
            elif path.suffix == ".db":
                self._database(path)
            elif path.is_file():
                self._file(path)
            if self.text(path.name) != path.name:
                path.rename(path.with_name(self.text(path.name)))

    def _file(self, path):
        content = path.read_bytes()
        if b"\0" in content or is_git_object(path):
            return
        if (moved := os.fsencode(self.text(os.fsdecode(content)))) != content:
            path.write_bytes(moved)

    def _database(self, path):
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = OFF")
            database.create_function("moved", 1, self.text)
            columns = database.execute(
                "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
                " WHERE t.type = 'table' AND c.type = 'TEXT'"
            )
            for table, column in columns.fetchall():
                database.execute(
                    f"UPDATE {table} SET {column} = moved({column}) WHERE {column} IS NOT NULL"
                )
            database.execute("VACUUM")  # or free pages keep the old text


def unpack(release, world, day):
    """Make `world` the release's, as if it was left on `day`. Returns its `answers.json`."""
    answers = read(release, "answers.json")
    with tarfile.open(FOLDER / release / "world.tar.xz") as archive:
        # It has named pipes and absolute links.
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)
        archive.extractall(world.root)
    # Recovery kills every process that carries the job's id, also those of a test beside this one.
    ids = {answers["ids"][name]: secrets.token_hex(4) for name in answers["unsettled"]}
    move = Move(PLACEHOLDER, world.root, day - date.fromisoformat(answers["day"]), ids)
    move.folder(world.root)
    # A spare counts as untouched only while its folders have the times in its note.
    for note in world.state.rglob("*.ready"):
        for folder, time in json.loads(note.read_bytes())["folder_times"].items():
            os.utime(folder, ns=(time, time))
    _vouch_for_unpacked_files(world.state)
    return move.json(_later(answers, day - date.fromisoformat(answers["day"])))


def _vouch_for_unpacked_files(state):
    """Date each setup and copy of included files to now. No archive restores a file's change time,
    by which a release tells those files from ones that the job wrote later."""
    now = datetime.now(UTC)
    for listing in state.glob("data/*/included"):
        os.utime(listing, (now.timestamp(), now.timestamp()))
    with closing(sqlite3.connect(state / "sidebranch.db")) as database, database:
        database.execute(
            "UPDATE jobs SET record = json_replace(record, '$.prepared_at', ?)", [now.isoformat()]
        )


def _later(value, by, key=""):
    """papercup's times are numbers, in milliseconds."""
    if isinstance(value, dict):
        return {name: _later(each, by, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_later(each, by) for each in value]
    is_time = key in ("startedAt", "finishedAt") and isinstance(value, int)
    return value + by.days * 86_400_000 if is_time else value


def losses(then, now, ignored=(), path=""):
    """Where `now` lacks a field or value of `then`. `ignored` holds the endings of paths."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key not in now:
                yield f"{path}.{key} is gone"
            elif not f"{path}.{key}".endswith(ignored):
                yield from losses(value, now[key], ignored, f"{path}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for old, new in zip(then, now, strict=True):
            yield from losses(old, new, ignored, f"{path}[]")
    elif then != now:
        yield f"{path} was {then!r}, and is {now!r}"
