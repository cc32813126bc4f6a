"""A likely secret, or work in a submodule, stops a merge or a publish until it is accepted."""

import gzip
import json
from base64 import b64encode, encodebytes, urlsafe_b64encode
from io import BytesIO
from urllib.parse import quote, quote_plus
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from orchestrator.service import Service
from sandbox.git.secrets import secrets_in, without_secrets
from tests.publishing.conftest import origin  # noqa: F401
from tests.publishing.support import everything_in
from tests.support.tools import require
from tests.support.world import codes, refused

KEY = "ghp_" + "aB3" * 12
ENV = "MODE=development\nexport API_TOKEN='made-up-value'\nDB=postgres://app:swordfish@db/app\n"


def include(world, text=ENV):
    world.commit({".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    world.write({".env": text})


def test_a_key_stops_a_merge_until_a_person_accepts_it(world):
    job = world.run(f"echo {KEY} > a; touch b")
    [blocker] = world.api.review_job(job.id).blockers
    assert (blocker.code, blocker.paths) == ("LIKELY_SECRET", ["a"]) and KEY not in blocker.message
    for options in ({}, {"skip_checks": True}, {"accept": ["SUBMODULE_CHANGED"]}):
        with refused("LIKELY_SECRET"):
            world.api.merge_job(job.id, **options)
    world.api.merge_job(job.id, paths=["b"], strategy="merge")
    world.configure('max_access = "edit"')
    for tool, jobs in (("merge_job", job.id), ("merge_jobs", [job.id]), ("publish_job", job.id)):
        with refused("ACCESS_DENIED"):
            getattr(Service(world.repo, "mcp"), tool)(jobs, accept=["LIKELY_SECRET"])
    assert world.cli("merge", job.id, "--accept", "LIKELY_SECRET").returncode == 0
    assert "ACCEPTED" in codes(world.job(job.id).warnings)
    assert "LIKELY_SECRET" in world.cli("history", "--json").stdout


def test_a_value_of_an_included_file_does_not_leave(world, origin):  # noqa: F811
    include(world)
    job = world.run("cp .env .env.example; printf '\\0made-up-value' > b.bin; echo development > c")
    for land in (world.api.publish_job, world.api.merge_job):
        with refused("LIKELY_SECRET") as caught:
            land(job.id)
        assert caught.value.details["paths"] == [".env.example", "b.bin"]
    other = world.run("touch a; git add a; git commit -qm 'Use made-up-value in development'")
    world.api.publish_job(other.id)
    assert "made-up-value" not in everything_in(world, origin)
    assert "ACCEPTED" in codes(world.api.publish_job(job.id, accept=["LIKELY_SECRET"]).job.warnings)


def test_a_value_that_the_user_has_since_replaced(world):
    include(world)
    job, example = world.run("grep API .env > a"), world.run("echo KEY=your-key | tee -a .env b")
    (world.repo / ".env").unlink()
    with refused("LIKELY_SECRET"):
        world.api.merge_job(job.id)
    world.api.merge_job(example.id)


def test_a_value_in_the_prompt_reaches_no_branch_name_or_cut_subject(world, origin):  # noqa: F811
    include(world)
    job = world.run(f"true made-up-value {'x' * 42} made-up-value; touch a")
    published = world.api.publish_job(job.id)
    assert "made-up" not in published.branch + everything_in(world, origin)


def test_a_key_that_was_accepted_for_one_remote_stops_a_push_to_another(world, origin):  # noqa: F811
    world.git("clone", "-q", "--bare", origin, world.root / "public")
    world.git("remote", "add", "public", world.root / "public")
    job = world.run(f"echo {KEY} > a")
    world.api.publish_job(job.id, remote="origin", accept=["LIKELY_SECRET"])
    with refused("LIKELY_SECRET"):
        world.api.publish_job(job.id, remote="public")


def test_a_key_in_history_or_in_a_callers_text(world, origin):  # noqa: F811
    job = world.run(f"echo {KEY} > a; git add a; git commit -qm Add; echo x > a")
    assert world.api.review_job(job.id).strategies == ["squash", "apply"]
    for options in ({"strategy": "merge"}, {"message": f"Use {KEY}"}):
        with refused("LIKELY_SECRET"):
            world.api.merge_job(job.id, **options)
    with refused("LIKELY_SECRET"):
        world.api.publish_job(job.id, squash=True, title=KEY)
    world.commit({"mine": ""}, f"Not pushed yet: {KEY}")
    with refused("LIKELY_SECRET"):
        world.api.publish_job(world.run("touch b").id)
    assert KEY not in everything_in(world, origin)


def test_only_a_secret_that_the_target_lacks_counts(world):
    pem = "-----BEGIN RSA PRIVATE KEY-----\nMI+E\n{}\n-----END RSA PRIVATE KEY-----\n"
    world.commit({"fixture": f"{KEY}\n{pem.format('first')}"})
    world.api.merge_job(world.run("echo more >> fixture; cp fixture copy").id)
    with refused("LIKELY_SECRET"):
        world.api.merge_job(world.run("sed -i s/first/second/ copy").id)


def test_a_key_at_the_end_of_a_large_file(world):
    with refused("LIKELY_SECRET"):
        world.api.merge_job(world.run(f"head -c 8388600 /dev/zero > a; echo {KEY} >> a").id)


@pytest.mark.parametrize(
    ("private", "secret", "harmless"),
    [
        (ENV, "postgres://app:swordfish@other", "MODE=development, with swordfish"),
        ("DB_PASSWORD=password\nPORT=3000", "DB_PASSWORD=password", "the password, PORT=3000"),
        ('{"client_secret": "two words 1", "region": "us-east-1"}', "two words 1", "us-east-1"),
        ("0a1b2c3d4e5f60718293\n", "0a1b2c3d4e5f60718293", "0a1b2c3"),
        ("//registry.invalid/:_authToken=abc-def-ghi\n", "abc-def-ghi", "registry.invalid"),
    ],
)
def test_which_values_are_secret(private, secret, harmless):
    files = frozenset([private.encode()])
    assert secrets_in(secret.encode(), files) and "[secret]" in without_secrets(secret, files)
    assert not secrets_in(harmless.encode(), files) and without_secrets(harmless, files) == harmless


VALUE = 'p@ss/wörd "1"+?>~'


def zipped(text):
    with ZipFile(file := BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, content in (("a", "other"), ("b", f"{text}\n" * 9)):
            archive.writestr(name, content)
    return file.getvalue()


ENCODINGS = {
    "zip": zipped,
    "gzip": lambda text: gzip.compress(f"{text}\n".encode() * 9),
    "base64": lambda text: b64encode(text.encode()),
    "basic login": lambda text: b"Authorization: Basic " + b64encode(f"user:{text}".encode()),
    "url-safe, in a path": lambda text: b"/v1/" + urlsafe_b64encode(text.encode()).rstrip(b"="),
    "wrapped": lambda text: encodebytes(f"{'x' * 49} {text}".encode()).replace(b"\n", b"\r\n  "),
    "hex": lambda text: b"0x" + text.encode().hex().encode(),
    "url": lambda text: quote(text, safe="").encode(),
    "form": lambda text: quote_plus(text).encode(),
    "json": lambda text: json.dumps([text]).replace("/", "\\/").encode(),
    "utf-16": lambda text: f"a = {text}".encode("utf-16"),
    "utf-16, big end": lambda text: f"a = {text}".encode("utf-16-be"),
    "powershell": lambda text: b64encode(f"echo {text}".encode("utf-16-le")),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_an_encoded_secret_is_found(encoding):
    value = VALUE if encoding in ("base64", "url", "form", "json", "utf-16") else "p@ss/w+rd?>~1"
    encode, files = ENCODINGS[encoding], frozenset([f"TOKEN={value.split()[0]}\n".encode("utf-16")])
    assert secrets_in(encode(value), files) and secrets_in(encode(KEY), frozenset())
    assert not secrets_in(encode("a harmless sentence"), files)


def test_an_encoded_secret_is_masked_and_counts_only_if_it_is_new(world):
    encoded = b64encode(KEY.encode()).decode()
    assert without_secrets(f"Send {encoded} along") == "Send [secret] along"
    world.commit({"fixture": f"{encoded}\n"})
    with refused("LIKELY_SECRET") as caught:
        world.api.merge_job(world.run(f"echo >> fixture; echo {KEY} | tr a b | base64 > new").id)
    assert caught.value.details["paths"] == ["new"]


def test_a_secret_in_a_large_file_that_lfs_keeps(world):
    require("git-lfs")
    world.git("lfs", "install", "--skip-repo")
    world.commit({".gitattributes": "*.bin filter=lfs -text\n"})
    include(world)
    with refused("LIKELY_SECRET") as caught:
        world.api.merge_job(world.run("cat app.txt .env > a.bin; cp app.txt b.bin").id)
    assert caught.value.details["paths"] == ["a.bin"]


@pytest.fixture
def library(world):
    path = world.make_repo(world.root / "library")
    world.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(path), "lib")
    world.git("commit", "-qm", "Add lib")


@pytest.mark.parametrize("work", ["git add -A; git commit -qm Inner", "true"])
def test_a_job_with_work_in_a_submodule_lands_whole_or_not_at_all(world, library, origin, work):  # noqa: F811
    job = world.run(f"touch a; cd lib; echo inner > b; rm README.md; {work}")
    review, diff = world.api.review_job(job.id), world.api.get_job_diff(job.id).diff
    assert [each.path for each in review.files] == ["a", "lib/README.md", "lib/b"]
    assert "+inner" in diff and "-# Example" in diff
    assert "+inner" in world.cli("diff", job.id, "lib").stdout
    assert codes(review.blockers) == ["SUBMODULE_CHANGED"]
    for land in (world.api.publish_job, world.api.merge_job):
        with refused("SUBMODULE_CHANGED") as caught:
            land(job.id)
        assert caught.value.details["paths"] == ["lib"]
    assert not (world.repo / "a").exists()


def test_a_job_that_changed_only_a_submodule_says_so(world, library):
    job = world.run("echo inner >> lib/app.txt")
    assert "+inner" in world.api.get_job_diff(job.id).diff
    with refused("SUBMODULE_CHANGED"):
        world.api.merge_job(job.id)
