"""Splitting a change in two: the product, and the harness, which decides what the checks run."""

import json
import posixpath
import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import pairwise

from orchestrator.checkouts.setup import words_of
from orchestrator.checks.mixed_files import combiner
from sandbox.git.repository import Repository
from sandbox.git.risks import TEST_CASES, TEST_FILE
from sandbox.git.three_way import changed_paths, read_file, with_contents, with_paths_from

# These steer a runner from any folder. Nobody commits the last two but to replace a tool.
_HOOK = re.compile(
    r"(^|/)(conftest\.py|(site|user)customize\.py|[^/]*\.pth|__mocks__/.*|node_modules/.*|\.venv/.*)$"
)
_TEST_DATA = re.compile(
    r"(^|/)(__snapshots__|_*fixtures?_*|test[-_]?(data|utils?|helpers?|support)|goldens?|e2e"
    r"|expected)([/._-]|$)|\.(snap|golden|expected|feature)$",
    re.IGNORECASE,
)
_CONFIG = re.compile(
    r"(^|/)(\.[^/]+(/.*)?|[^/]+\.(config|conf|setup|workspace)(\.\w+)+|[tj]sconfig[^/]*\.json"
    r"|(GNUm|[Mm])akefile|[Jj]ustfile|Rakefile|Taskfile\.ya?ml|[^/]+\.(mk|gradle|gradle\.kts))$"
    r"|^([^/]+\.(toml|ini|cfg|xml(\.dist)?|properties)|\w+config\.json|\w+rc|go\.work|build\.rs)$"
    r"|^(gradlew|mvnw|gradle/wrapper/.*)$"
)
# A forge, an editor, an agent or we read these, and no check does unless it names them.
_NOT_READ = re.compile(
    r"\.(git(hub|lab)|circleci|vscode|idea|devcontainer|changeset|claude|codex|gemini|sidebranch"
    r"|worktreeinclude|mailmap|readthedocs|travis)\b"
)
_TOOLING = re.compile(
    r"(^|/)\.?(scripts?|tools?|ci|hack|dev)/|(^|[/_.-])(check|test|lint|verify|run|ci)[^/]*$"
)
_INTERPRETER = re.compile(
    r"(ba|z|da)?sh|\.|source|python[\d.]*|node|tsx|ts-node|deno|bun|ruby|perl|php|run|exec|env|time"
)
_SETTINGS_OPTION = re.compile(r"-[cpr]|--(config|rcfile|require|import|project|setup)[\w-]*")
_READ_BYTES = 1 << 20


class Harness:
    """The tests, fixtures, settings and scripts that differ between two commits."""

    def __init__(self, repository: Repository, base: str, head: str, checks: Iterable[str]) -> None:
        self._repository, self._base, self._head = repository, base, head
        self._checks, self._changed = list(checks), changed_paths(repository, base, head)

    @cached_property
    def _old(self) -> set[str]:
        return set(self._repository.git.fields("ls-tree", "-r", "-z", "--name-only", self._base))

    def _read(self, commit: str, path: str) -> str | None:
        return read_file(self._repository, commit, path)

    @cached_property
    def _package_scripts(self) -> dict[str, object]:
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            text = self._read(self._base, "package.json") or ""
            return dict(json.loads(text.removeprefix("\ufeff"))["scripts"])
        return {}

    def expand(self, checks: Iterable[str]) -> list[str]:
        """Return these checks, with the scripts of the base's `package.json` that they lead to."""
        commands = list(checks)
        scripts = dict(self._package_scripts) if commands else {}
        for command in commands:  # which grows
            names = re.findall(r"[\w:.-]+", command)
            names += [f"{hook}{name}" for name in names for hook in ("pre", "post")]
            commands += [str(scripts.pop(name)) for name in names if name in scripts]
        return commands

    @cached_property
    def commands(self) -> list[str]:
        return self.expand(self._checks)

    @cached_property
    def _scripts(self) -> set[str]:
        """The files that the commands run, and the tooling that those or a config file name."""
        found = {path for each in self.commands for path in _run_by(each)}
        if not (changed := {path for path in self._changed if _TOOLING.search(path)} - found):
            return found
        settings = (path for path in self._old if "/" not in path and _is_config(path))
        unread = [*found.intersection(self._old), *settings]
        tooling = [path for path in self._old.union(changed) if _TOOLING.search(path)]
        for path in unread:  # which grows
            names = _names_in((self._read(self._base, path) or "")[:_READ_BYTES])
            named = {each for each in tooling if posixpath.basename(each) in names} - found
            found |= named
            unread += named
        return found

    def _is_harness(self, path: str) -> bool:
        if _HOOK.search(path) or _is_test(path) or path in self._scripts:
            return True
        # A file that bears a program's name configures it, or stands in for it.
        name, _, rest = path.partition("/")
        stem, _, suffix = name.partition(".")
        is_module = suffix == "py" or rest in ("__main__.py", "__init__.py")
        if is_module and stem in self._programs and path not in self._old:
            return bool(re.search(rf"-m {re.escape(stem)}\b", " ".join(self.commands)))
        is_settings = not rest and suffix.endswith(("json", "jsonc", "yaml", "yml", "file.py"))
        stem = re.split(r"[.-]|file\b", name)[0]
        return _is_config(path) or (stem in self._programs and (is_settings or "file.py" in name))

    @cached_property
    def _programs(self) -> set[str]:
        return {word for each in self.commands for word in words_of(each)}

    @cached_property
    def _mixed(self) -> dict[str, tuple[str, str]]:
        """The old and the new text of each changed file that is part harness and part product."""
        texts = (
            (path, self._read(self._base, path) or "", self._read(self._head, path))
            for path in self._changed
            if combiner(posixpath.basename(path)) and not (_HOOK.search(path) or _is_test(path))
            if path != "build.rs"
        )
        return {path: (old, new) for path, old, new in texts if new is not None}

    @cached_property
    def _whole(self) -> list[str]:
        return [
            each for each in self._changed if each not in self._mixed and self._is_harness(each)
        ]

    def _combined(self, *, new_product: bool) -> dict[str, str]:
        """Return the mixed files with one side's product and the other's harness."""
        combined = {}
        for path, (old, new) in self._mixed.items():
            product, harness = (new, old) if new_product else (old, new)
            combine = combiner(posixpath.basename(path))
            assert combine
            try:
                text = combine(product.removeprefix("\ufeff"), harness.removeprefix("\ufeff"))
            except (ValueError, RecursionError):
                text = harness
            combined[path] = product if text == product.removeprefix("\ufeff") else text
        return combined

    @cached_property
    def _stays(self) -> set[str]:
        """The added files without which the old checks could not run the new code."""
        added = set(self._changed) - self._old
        if any(map(_is_test, added)) and not any(map(_is_test, self._old)):
            return added  # the project's first tests
        folders = {posixpath.dirname(path) for path in self._old} | {""}
        return {
            path
            for path in added
            if path in words_of(" ".join(self._checks))
            or (path.endswith(".rs") and path in self._mixed)
            or (posixpath.dirname(path) not in folders and _is_in_new_package(path))
        }

    @cached_property
    def _old_texts(self) -> dict[str, str]:
        return {
            path: text
            for path, text in self._combined(new_product=True).items()
            if text != self._mixed[path][1] and path not in self._stays
        }

    @cached_property
    def restored(self) -> list[str]:
        """The files to put back for a run of the old tests. New tests alone call for no run."""
        paths = [*(each for each in self._whole if each not in self._stays), *self._old_texts]

        def is_new_tests(path: str) -> bool:
            if path.endswith(".rs") and path in self._mixed:
                return "cfg(test" not in self._mixed[path][0]
            return (
                path not in self._old and bool(TEST_CASES.search(path)) and not _HOOK.search(path)
            )

        return [] if all(map(is_new_tests, paths)) else sorted(paths)

    def old_tests_on_new_code(self) -> str:
        """Return the head's tree, with the harness of the base."""
        whole = set(self.restored).difference(self._old_texts)
        tree = with_paths_from(self._repository, self._head, self._base, whole)
        return with_contents(self._repository, tree, self._old_texts)

    def new_tests_on_old_code(self) -> str:
        """Return the base's tree, with the head's harness and the dependencies that it needs."""
        texts = self._combined(new_product=False)
        inline = {path: texts[path] for path in texts if path.endswith(".rs") and path in self._old}
        needed = (each for each in self._changed if is_manifest(each))
        tree = with_paths_from(self._repository, self._base, self._head, [*self._whole, *needed])
        return with_contents(self._repository, tree, inline)

    @property
    def has_new_tests(self) -> bool:
        """True if the change adds or edits a test."""
        old_product = self._combined(new_product=True)
        return any(
            path.endswith(".rs") and "cfg(test" in new and old_product[path] != new
            for path, (_, new) in self._mixed.items()
        ) or any(
            (_is_test(path) or path in self._scripts) and self._read(self._head, path) is not None
            for path in self._whole
        )


def _is_test(path: str) -> bool:
    return bool(TEST_FILE.search(path) or _TEST_DATA.search(path))


def _is_config(path: str) -> bool:
    return bool(_CONFIG.search(path)) and not _NOT_READ.match(path)


def _is_in_new_package(path: str) -> bool:
    return not (path.startswith(".") or _HOOK.search(path) or _is_test(path))


def is_manifest(path: str) -> bool:
    name = posixpath.basename(path)
    return not name.endswith(".rs") and bool(combiner(name) or _DEPENDENCIES.fullmatch(name))


_DEPENDENCIES = re.compile(r".*[.-]lock(\.json|\.yaml)?|go\.(mod|sum)|requirements.*\.txt|Gemfile")


def _names_in(text: str) -> Collection[str]:
    return {posixpath.basename(word) for word in words_of(text)}


def _run_by(command: str) -> Iterator[str]:
    """Yield the paths that a shell command runs, or takes settings from. What it reads is not."""
    lexer = shlex.shlex(command.replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        words = command.split()
    folder, runs_next = "", True
    for before, word in pairwise(["", *words]):
        option, _, value = word.rpartition("=")
        if before == "cd":
            folder = posixpath.join(folder, word)
        if before == "-c" and " " in word:
            yield from _run_by(word)
        if (runs_next and not option) or _SETTINGS_OPTION.fullmatch(option or before):
            yield from {posixpath.normpath(posixpath.join(each, value)) for each in ("", folder)}
        runs_next = bool(
            re.fullmatch(r"[;&|(!{]+|if|then|else|do", word)
            or _INTERPRETER.fullmatch(posixpath.basename(word))
            or (runs_next and (option or word.startswith("-")) and word not in ("-m", "--check"))
        )
