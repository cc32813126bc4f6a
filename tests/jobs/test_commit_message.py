import pytest

from orchestrator.jobs.commit_message import split_trailers, subject_of, take_proposal
from sandbox.git.secrets import without_secrets
from tests.support.commands import follow_up

SIGNED = "Signed-off-by: Test <test@example.invalid>"
COMMIT = 'c() { touch "$1"; git add -A; shift; git commit -q "$@"; }; '


@pytest.mark.quick
def test_one_commit_keeps_its_whole_message(world):
    job = world.run(COMMIT + "c a -s -m 'Add it' -m 'Why it is needed.'; touch left")
    assert job.commit_message == f"Add it\n\nWhy it is needed.\n\n{SIGNED}"
    world.api.merge_job(job.id)
    assert world.git("log", "-1", "--format=%B") == job.commit_message


def test_several_keep_their_texts_and_trailers_and_a_persons_amend_shows(world):
    world.configure("commit_trailers = true")
    job = world.run(COMMIT + "c a -m WIP -m 'Refs: 1'; c b -sm One -m Why; c c -sm 'fixup! One'")
    job = follow_up(world, job, COMMIT + "c d -m Two")
    world.git("commit", "--amend", "-m", "Second", cwd=job.worktree)
    expected = f"One\n\nWhy\n\n* Second\n\nRefs: 1\n{SIGNED}"
    assert world.api.review_job(job.id).job.commit_message == expected
    world.api.merge_job(job.id)
    ours = f"Sidebranch-Job: {job.id}\nSidebranch-Agent: shell"
    assert world.git("log", "-1", "--format=%B") == f"{expected}\n{ours}"


@pytest.mark.parametrize(
    "form",
    [
        "ghp_" + "aB3" * 12,
        "ghp_aB3aB3",  # cut short
        "sk-ant-api03-" + "aB3-" * 20,
        "AKIA" + "AB3" * 5 + "A",
        "postgres://app:aB3@db/app",
        "eyJhbGciOiJIUzI1.aB3aB3aB3aB3.sig",
        "-----BEGIN RSA PRIVATE KEY-----\naB3\n-----END RSA PRIVATE KEY-----",
        "aB3-from-the-environment",
    ],
)
def test_a_secret_is_left_out_wherever_the_subject_is_cut(form, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "aB3-from-the-environment")
    assert without_secrets(f"Use {form} now").endswith(" now")
    for padding in range(70):
        assert "ab3" not in subject_of(f"{'x' * padding} {form} now").lower()


def test_plain_words_stay():
    text = (
        "Fix token refresh in src/auth/OAuth2TokenProvider.ts: password validation, see"
        " token base64url encoding, password pbkdf2_sha256 hashing, xoxb-style tokens,"
        " 0123456789abcdef0123456789abcdef01234567 and https://example.invalid:8080/a@b"
        " TestParseISO8601DurationWithNegativeOffsets\n\nChange-Id: I" + "8473b959" * 5
    )
    assert without_secrets(text) == text


def test_a_subject_or_prose_is_no_trailer():
    for message in ("fix: it", "Fix\n\nNote: this\nis prose"):
        assert split_trailers(message) == (message, [])


def test_a_proposal_leaves_the_report():
    block = "<commit-message>\nfix: it\n\nWhy.\n</commit-message>"
    assert take_proposal(f"Done.\n\n{block}") == ("Done.", "fix: it\n\nWhy.")
    assert take_proposal("Done <commit-message>") == ("Done <commit-message>", None)
