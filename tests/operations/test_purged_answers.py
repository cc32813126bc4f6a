"""A purge also forgets what an agent answered."""


def test_a_purge_forgets_the_answer(world):
    job = world.run("touch a; echo '[\"private\"]'", answer_schema={"type": "array"})
    assert job.answer == ["private"]
    assert world.cli("discard", job.id, "--purge").returncode == 0
    assert world.job(job.id).answer is None
