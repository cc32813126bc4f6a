"""The steps that a project's CI runs for every pull request, with no credential.

A release needs a credential, or runs at another event, so it can't be among them. A condition
that is not understood counts as false.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

Table = dict[str, Any]

_WORKFLOWS = ".github/workflows"
_MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError, RecursionError)
_HOLDS = re.compile(
    r"always\(\)|success\(\)|! ?cancelled\(\)|true"
    r"|github\.event_name (== 'pull_request'|!= '(?!pull_request')\w+')"
    r"|github\.repository(_owner)? == \S+|github\.actor != \S+"
    r"|!github\.event\.pull_request\.draft|github\.event\.pull_request\.draft == false"
    r"|!contains\(github\.event\.head_commit\.message, '[^']*'\)"
    r"|runner\.os (== 'Linux'|!= '(Windows|macOS)')"
    r"|matrix\.[\w.-]+ (!= '(?!ubuntu|stable)[^']*'|== '?(ubuntu|linux|stable|\d)[\w.-]*'?)",
    re.IGNORECASE,
)
_SECRET = re.compile(r"\$\{\{[^}]*\b(secrets|github\.token)\b", re.IGNORECASE)
_OWN_SECRET = re.compile(r"\$\{\{[^}]*\bsecrets\b(?!\.GITHUB_TOKEN)", re.IGNORECASE)
_REPORTING = {"checks", "statuses", "pull-requests", "issues"}  # permissions that release nothing
_ACTIONS = {
    "golangci/golangci-lint-action": "golangci-lint run",
    "astral-sh/ruff-action": "ruff check",
    "ruby/setup-ruby": "bundle install",
}
_MERGE_REQUEST = re.compile(
    r"""\$CI_PIPELINE_SOURCE == ["']merge_request_event["']|\$CI_MERGE_REQUEST_I?ID"""
)
_NOT_PLAIN = {"environment", "services", "release", "trigger", "id_tokens", "except"}


class Step(NamedTuple):
    script: str
    folder: str
    variables: dict[str, str]


def pull_request_jobs(root: Path) -> Iterator[tuple[str, list[Step]]]:
    """Yield each job's steps, with the file that has it. A file that is broken has no jobs."""
    import yaml

    def load(name: str) -> Table:
        # This loader makes only text, lists and tables, so that `on` and `3.10` stay as written.
        return dict(yaml.load((root / name).read_bytes(), yaml.BaseLoader))

    workflows = (f"{_WORKFLOWS}/{each.name}" for each in (root / _WORKFLOWS).glob("*.y*ml"))
    for name in [*sorted(workflows), ".gitlab-ci.yml"]:
        with suppress(OSError, yaml.YAMLError, *_MISSHAPEN):
            document = load(name)
            if not name.startswith(_WORKFLOWS):
                yield from ((name, steps) for steps in _gitlab_jobs(document))
            elif _is_for_requests(document["on"]):
                yield from ((name, steps) for steps in _github_jobs(document, load))


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str) else list(value)


def _is_for_requests(events: Any) -> bool:
    """Return whether a push to a request starts the workflow. `pull_request_target` has secrets."""
    filters = events if isinstance(events, dict) else dict.fromkeys(_listed(events))
    if "pull_request" in filters:
        return "synchronize" in (filters["pull_request"] or {}).get("types", "synchronize")
    return "push" in filters and not {"branches", "tags"} & set(filters["push"] or ())


def _is_required(item: Table) -> bool:
    """Return whether a job or step surely runs for a pull request, and must pass."""
    condition = " ".join(item.get("if", "true").split()).removeprefix("${{").removesuffix("}}")
    if re.search(r"(?<!\w)\(", condition) or item.get("continue-on-error") == "true":
        return False
    return any(
        all(_HOLDS.fullmatch(term.strip()) for term in choice.split("&&"))
        for choice in condition.split("||")
    )


def _github_jobs(workflow: Table, load: Callable[[str], Table]) -> Iterator[list[Step]]:
    jobs = workflow["jobs"]

    def runs(job: Table) -> bool:
        return _is_required(job) and all(runs(jobs[each]) for each in _listed(job.get("needs", [])))

    for job in filter(runs, jobs.values()):
        permissions = job.get("permissions", workflow.get("permissions")) or {}
        may_release = permissions == "write-all" or (
            isinstance(permissions, dict)
            and any(permissions[name] == "write" for name in permissions.keys() - _REPORTING)
        )
        machine = str(job.get("runs-on", ""))
        is_elsewhere = re.search("windows|macos|self-hosted", machine) and "ubuntu" not in machine
        if may_release or is_elsewhere or _NOT_PLAIN & job.keys():
            continue
        if job.get("uses", "").startswith(f"./{_WORKFLOWS}/"):
            yield from _github_jobs(load(job["uses"]), load)
        else:
            yield list(_github_steps(workflow, job))


def _github_steps(workflow: Table, job: Table) -> Iterator[Step]:
    defaults: Table = {}
    for each in (workflow, job):
        defaults |= each.get("defaults", {}).get("run", {})
    for own in job.get("steps", ()):
        step, given = defaults | own, own.get("with", {})
        action = step.get("uses", "").partition("@")[0]
        variables = workflow.get("env", {}) | job.get("env", {}) | step.get("env", {})
        is_other_code = action == "actions/checkout" and {"repository", "path"} & given.keys()
        if is_other_code or _OWN_SECRET.search(str([own, variables])):
            return  # a step that has a secret may log in for those after it
        if action == "ruby/setup-ruby" and given.get("bundler-cache") != "true":
            continue
        script = step.get("run") or _ACTIONS.get(action, "")
        is_shell = step.get("shell", "sh").startswith(("sh", "bash"))
        has_token = "run" in step and _SECRET.search(str(variables))
        if is_shell and _is_required(step) and not has_token:
            folder = (given if action else step).get("working-directory", "")
            yield Step(str(script), str(folder), variables)


def _gitlab_jobs(document: Table) -> Iterator[list[Step]]:
    def whole(job: Table) -> Table:
        merged = job.get("<<", [])
        parents = [merged] if isinstance(merged, dict) else merged
        parents = [*(document[name] for name in _listed(job.get("extends", []))), *parents]
        return {key: value for each in [*map(whole, parents), job] for key, value in each.items()}

    for name, own in document.items():
        if name.startswith(".") or not isinstance(own, dict):
            continue
        with suppress(*_MISSHAPEN):  # such as by a parent in another file
            job = document.get("default", {}) | whole(own)
            first_rule = job.get("rules", [{}])[0]
            options = job | first_rule
            if (
                _MERGE_REQUEST.fullmatch(first_rule.get("if", "$CI_MERGE_REQUEST_ID"))
                and "merge_requests" in job.get("only", ["merge_requests"])
                and options.get("when", "always") in ("always", "on_success")
                and options.get("allow_failure") != "true"
                and not {"secrets", *_NOT_PLAIN} & job.keys()
            ):
                before = job.get("before_script", document.get("before_script", []))
                lines = [*_listed(before), *_listed(job["script"])]  # which share one shell
                yield [Step("\n".join(lines), "", {})]
