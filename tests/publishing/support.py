from orchestrator.publishing.publish_job import publish_job
from orchestrator.service import Service
from tests.cli.support import stand_in


def host_at(world, origin, url):
    """Give origin a forge's URL, while git still reaches only the local folder."""
    world.git("remote", "set-url", "origin", url)
    world.git("config", f"url.{origin}.insteadOf", url)


def forge(world, monkeypatch, name, answer):
    """Returns a function that gives the arguments of the stand-in's calls."""
    record = world.root / f"{name}.calls"
    stand_in(world, monkeypatch, name, f"printf '%s\\0' \"$@\" >> '{record}'; {answer}")
    return lambda: record.read_text(encoding="utf-8").split("\0") if record.exists() else []


def publish(world, job, **options):
    context = Service(world.repo, "cli").context(to_change=True)
    return publish_job(context, job.id, **options)


def everything_in(world, origin):
    return world.git("cat-file", "--batch-all-objects", "--batch", cwd=origin)


def second_prompt(world, job):
    return Service(world.repo, "cli").home.job_files(job.id).prompt(1).read_text(encoding="utf-8")
