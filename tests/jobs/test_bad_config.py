import os

import pytest

from orchestrator.jobs.commands import RepositoryCommands
from orchestrator.jobs.settings import read_config
from tests.support.world import refused


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"setup_inputs = {'[' * 5000}{']' * 5000}", "nested too deeply"),
        (f"checks = {'{a = ' * 5000}1{'}' * 5000}", "nested too deeply"),
        (f"[network]\nports = [{'9' * 5000}]", "can't be read"),
        ('setup = ""', "setup: it is empty"),
        ('setup_inputs = ["a\\nb"]', "is not a valid value"),
        ('format = " "', "format: it is empty"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_named_with_its_cause_in_words(tmp_path, text, cause):
    (path := tmp_path / ".sidebranch.toml").write_text(text, encoding="utf-8")
    with refused("INVALID_CONFIG") as caught:
        read_config(path, RepositoryCommands)
    message = caught.value.message
    assert str(path) in message and cause in message and "[^" not in message


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(path := tmp_path / ".sidebranch.toml")
    with refused("INVALID_CONFIG"):
        read_config(path, RepositoryCommands)
