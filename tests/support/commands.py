"""A repository's own commands, and counting how often they run."""


def trust(world, text, *, commit=True):
    (world.commit if commit else world.write)({".sidebranch.toml": text})
    assert world.cli("trust", "--yes").returncode == 0


class Counter:
    """`command` adds one each time that a job runs it, confined or not."""

    def __init__(self, world, name):
        self._path = world.share_folder() / name
        self._path.touch()
        self.command = f"echo >> {self._path}"

    @property
    def count(self):
        return len(self._path.read_bytes())


def follow_up(world, job, command="true", **arguments):
    world.api.follow_up_job(job.id, command, **arguments)
    return world.wait(job.id)
