"""Reading what test runners report: how many tests passed, and which failed on what."""

import json
import os
import re
import secrets
import shlex
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.checkouts.surroundings import Surroundings
from orchestrator.jobs.models import CheckResult, Tally
from orchestrator.wording import shortened
from sandbox.git.index import open_plain

RUNNER = re.compile(
    r"\b(py\.?test|unittest|vitest|jest|mocha|node\b.* --test"
    r"|(cargo|go) (nex)?test|mvnw?|gradlew?)\b"
)
_SUMMARY = re.compile(
    r"^=* ?(?:\d+ \w+(?: passed| failed)?, )*\d+ \w+(?: passed| failed)? in [\d.]+s"  # pytest
    r".*|^no tests ran in .*"
    r"|^(?:\S+ \S+: |\S+: )?\s*Tests:? +\d+ \w+.*(?:\(\d+\)|\d+ total)$"  # vitest, jest
    r"|^  \d+ passing \(\d+m?s\)$|^  \d+ failing$"  # mocha
    r"|^test result: .*|^ +Summary \[.*tests? run: .*",  # cargo, nextest
    re.MULTILINE,
)
_NODE = re.compile(r"^(?:\S+ \S+: )?[#ℹ] (pass|fail|cancelled) (\d+)$", re.MULTILINE)  # noqa: RUF001
_UNITTEST = re.compile(r"^Ran (\d+) tests? in |^(?:OK|FAILED) \((.*=\d+)\)$", re.MULTILINE)
_GO = re.compile(r"^\s*--- (PASS|FAIL): ", re.MULTILINE)
_GO_EVENT = re.compile(r'^\{.*"Action":"output".*"Output":(".*")\}$', re.MULTILINE)
_FAILED_TEST = re.compile(
    r"^(?:FAILED|ERROR) (\S+::.*?|\S+\.py)(?: - .*)?$"  # pytest
    r"|^(?:FAIL|ERROR): (\w+ \(.*)$"  # unittest
    r"|\bFAIL +(.+ > .+|.+ \[ .+ \])$|^\s*● (?!Console)(.+)$"  # vitest, jest
    r"|^\s*not ok \d+ - (.+)$|^\s*✖ (.+) \([\d.]+ms\)$"  # node
    r"|^---- (.+) stdout ----$|^\s*--- FAIL: (\S+)"  # cargo, go
)
_ASSERTION = re.compile(r"^\s*(\S+ \S+: +)?([\w.]*(Error|Exception)\b|error:|expect\()|panicked at")
_NOISE = re.compile(r"^\s*([-=⎯]{5}|note: run with|at |(code|name|stack): )")
_GO_MESSAGE = re.compile(r"\s+\w+_test\.go:\d+: ")
_BUILD_FILES = ("pom.xml", "build.gradle", "build.gradle.kts")
_BUILD_REPORTS = ("target/*-reports/TEST-*.xml", "build/test-results/*/TEST-*.xml")
_NAMED, _ASSERTION_LINES, _LINE_CHARS, _LONG_LINE, _REPORT_BYTES = 5, 4, 160, 1 << 16, 64 << 20


class Report:
    """The counts, and the first failing tests with their assertions."""

    def __init__(self) -> None:
        self.counts = Counter[str]()
        self.failures: dict[str, list[str]] = {}

    def add_failure(self, name: str, lines: Iterable[str] = ()) -> list[str] | None:
        if len(self.failures) >= _NAMED and name not in self.failures:
            return None
        return self.failures.setdefault(name, list(lines)[:_ASSERTION_LINES])

    def read_junit(self, path: Path) -> None:
        if not (file := open_plain(path)):
            return
        from xml.etree import ElementTree

        with file, suppress(ElementTree.ParseError):
            cases = ElementTree.fromstring(file.read(_REPORT_BYTES)).iter("testcase")
            self.counts["passed"] += 0
            for case in cases:
                if faults := [each for each in case if each.tag in ("failure", "error")]:
                    self.counts["failed"] += 1
                    name = ".".join(filter(None, map(case.get, ("classname", "name"))))
                    marked = re.findall(r"^E +(.+)", faults[0].text or "", re.MULTILINE)
                    self.add_failure(name, marked or faults[0].get("message", "").splitlines())
                elif case.find("skipped") is None:
                    self.counts["passed"] += 1

    def excerpt(self) -> str:
        lines = [
            shortened(line, _LINE_CHARS)
            for name, assertion in self.failures.items()
            for line in (f"[Failed: {name}]", *(f"    {each.strip()}" for each in assertion))
        ]
        rest = self.counts["failed"] - len(self.failures)
        return "".join(f"{line}\n" for line in [*lines, *[f"[And {rest} more.]"] * (rest > 0)])


class PrintedReport(Report):
    """A report that is read from a command's output, as that arrives."""

    def __init__(self) -> None:
        super().__init__()
        self.pytest_runs, self._rest = 0, ""
        self._open: list[str] | None = None  # the assertion of the latest failing test
        self._go_messages = deque[str](maxlen=_ASSERTION_LINES)

    def feed(self, output: str) -> None:
        text, _, rest = (self._rest + output).replace("\r", "").rpartition("\n")
        self._rest = rest[:_LONG_LINE]
        with suppress(ValueError):
            text = _GO_EVENT.sub(lambda event: json.loads(event[1]).rstrip("\n"), text)
        self._count(text)
        if self._open is not None or re.search(r"FAIL|ERROR|not ok|[●✖]|---|=== |_test\.go", text):
            for line in text.split("\n"):
                self._name_failures(line[: _LINE_CHARS * 4])

    def _count(self, text: str) -> None:
        counts = self.counts
        for summary in _SUMMARY.findall(text):
            self.pytest_runs += bool(re.search(r"[a-z] in [\d.]+s", summary)) and ";" not in summary
            counts["passed"] += 0
            for number, word in re.findall(r"(\d+) (pass|fail|error)", summary):
                counts["passed" if word == "pass" else "failed"] += int(number)
        for word, number in _NODE.findall(text):
            counts["passed" if word == "pass" else "failed"] += int(number)
        for word in _GO.findall(text):
            counts["passed" if word == "PASS" else "failed"] += 1
        for ran, others in _UNITTEST.findall(text):
            counts["passed"] += int(ran or 0)
            for word, number in re.findall(r"([a-z][a-z ]*)=(\d+)", others):
                counts["passed"] -= int(number)
                counts["failed"] += int(number) * (word in ("failures", "errors"))

    def _name_failures(self, line: str) -> None:
        if found := _FAILED_TEST.search(line):
            said = line.split(" - ", 1)[1:] if found[1] else self._go_messages
            self._open = self.add_failure(found[found.lastindex or 0], said)
            if self._open:
                self._open = None
        elif _GO_MESSAGE.match(line):
            self._go_messages.append(line)
        if line.startswith("=== RUN") or found:
            self._go_messages.clear()
        elif (lines := self._open) is not None and line.strip():
            if lines and (len(lines) >= _ASSERTION_LINES or _NOISE.match(line)):
                self._open = None
            elif lines or _ASSERTION.search(line) or _GO_MESSAGE.match(line):
                lines.append(line)


def run_check(around: Surroundings, name: str, command: str, tracked: list[str]) -> CheckResult:
    """Run a check. Its result has the count of its tests, and ends with those that failed."""
    root, printed, written = around.context.checkout.path, PrintedReport(), Report()
    junit = around.context.checkout.files.temporary / f"{secrets.token_hex(4)}.xml"
    # A project that mentions JUnit may need its own file, or have switched that plugin off.
    settings = [each for each in tracked if re.fullmatch(r"[^/]+\.(toml|ini|cfg)", each)]
    if not any(b"junit" in text for text in (os.fsencode(command), *_texts(root, settings))):
        options = f"{around.env.get('PYTEST_ADDOPTS', '')} {shlex.quote(f'--junitxml={junit}')}"
        around = replace(around, env={**around.env, "PYTEST_ADDOPTS": options.lstrip()})
    if "go.mod" in tracked:  # go names the tests that pass only if it is asked to
        command = f'export GOFLAGS="$(go env GOFLAGS 2>/dev/null) -test.v"\n{command}'
    earlier = _build_reports(root, tracked)
    result = around.run_step(name, command, listen=printed.feed)
    printed.feed("\n")
    if printed.pytest_runs < 2:  # else each has replaced the file of the last
        written.read_junit(junit)
    for path, _ in sorted(_build_reports(root, tracked) - earlier):
        written.read_junit(path)
    report = written if written.counts else printed
    if report.counts:
        passed, failed = max(report.counts["passed"], 0), report.counts["failed"]
        result.tests = Tally(passed, failed, list(report.failures))
    result.output = re.sub(r"(?m)^-+ generated xml file: .*\n", "", result.output)
    if not result.passed:
        result.output += report.excerpt()
    return result


def _texts(root: Path, paths: Iterable[str]) -> Iterator[bytes]:
    for file in filter(None, (open_plain(root / path) for path in paths)):
        with file:
            yield file.read(_REPORT_BYTES)


def _build_reports(root: Path, tracked: list[str]) -> set[tuple[Path, int]]:
    """Return the JUnit files that Maven or Gradle has written, with their change times."""
    folders = {(root / path).parent for path in tracked if path.endswith(_BUILD_FILES)}
    found = (path for each in folders for pattern in _BUILD_REPORTS for path in each.glob(pattern))
    inside = (path for path in found if path.resolve().is_relative_to(root.resolve()))
    return {(path, path.lstat().st_ctime_ns) for path in inside}
