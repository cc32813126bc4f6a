"""A program that was written against a release keeps working. Additions are fine."""

import pytest

from tests.releases import interface
from tests.releases.stored import RELEASES, install_agents, read

each_release = pytest.mark.parametrize("release", RELEASES)

# A program can't rely on being warned, so a warning may go. An error code may not.
RETIRED_WARNINGS = {"IGNORED_FILES_LENT"}
# Defaults that were changed on purpose. The changelog tells how to get the old behaviour.
CHANGED_DEFAULTS = {
    *(
        f"{owner}start_{what}.fix_attempts: default was 0, and is None"
        for owner in ("", "Orchestrator.")
        for what in ("job", "jobs", "attempts")
    ),
    "sidebranch install.--lean: default was None, and is True",
    "config.toml.network: default was {'mode': 'host', 'allow': None, 'ports': None},"
    " and is {'mode': 'auto', 'allow': None, 'ports': None}",
    "config.toml.network.mode: default was 'host', and is 'auto'",
    ".sidebranch.toml.network.mode: default was 'host', and is 'auto'",
}
# These work, but the source does not spell them: one is composed, and Temporal reads its own.
UNSPELLED_VARIABLES = {
    *(f"MCP_{agent}_DEFAULT_MODEL" for agent in ("CODEX", "GEMINI")),
    *(f"TEMPORAL_{name}" for name in ("ADDRESS", "API_KEY", "NAMESPACE", "PROFILE")),
}


def breaks(release, section, now):
    then = read(release, "interface.json")[section]
    assert then
    found = interface.breaks(then, now, is_output=section == "results")
    return [each for each in found if each not in CHANGED_DEFAULTS]


@each_release
@pytest.mark.parametrize("section", ["commands", "python", "results", "settings", "cluster"])
def test_all_that_a_release_declared_still_holds(empty_world, release, section):
    assert breaks(release, section, interface.SECTIONS[section]()) == []


@each_release
@pytest.mark.parametrize("section", ["codes", "variables"])
def test_the_source_still_has_the_words_of_a_release(release, section):
    excused = {word: {} for word in RETIRED_WARNINGS | UNSPELLED_VARIABLES}
    assert breaks(release, section, interface.words() | excused) == []


def test_the_changelog_names_each_retired_warning():
    path = interface.ROOT / "CHANGELOG.md"
    changelog = path.read_text(encoding="utf-8") if path.exists() else ""
    gone = RETIRED_WARNINGS - interface.words().keys()
    assert {code for code in gone if f"`{code}`" not in changelog} == set()


def test_a_real_client_finds_the_tools_and_answers_of_each_release(unconfined_world, monkeypatch):
    monkeypatch.setenv("PATH", install_agents(unconfined_world))
    for section, now in interface.served(unconfined_world).items():
        for release in RELEASES:
            assert breaks(release, section, now) == []


THEN = {"default": "a", "choices": ["a", "b"], "types": ["string"], "maxLength": 5}


@pytest.mark.parametrize(
    ("now", "is_break"),
    [
        ({"tool.x": THEN, "tool.y": {}, "other": {}, "other.x": {"required": True}}, False),
        ({"tool.x": THEN | {"choices": ["c", "b", "a"], "maxLength": 6}}, False),
        ({"tool.x": THEN | {"types": ["null", "string"]}}, False),
        ({}, True),
        ({"tool.x": THEN, "tool.y": {"required": True}}, True),
        ({"tool.x": THEN | {"required": True}}, True),
        ({"tool.x": THEN | {"default": "b"}}, True),
        ({"tool.x": THEN | {"choices": ["a"]}}, True),
        ({"tool.x": THEN | {"types": ["integer"]}}, True),
        ({"tool.x": THEN | {"maxLength": 4}}, True),
        ({"tool.x": THEN | {"minLength": 1}}, True),
    ],
)
def test_the_comparison_tells_an_addition_from_a_break(now, is_break):
    assert any(interface.breaks({"tool": {}, "tool.x": THEN}, {"tool": {}} | now)) == is_break
