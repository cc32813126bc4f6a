"""Plans of shell jobs."""


def set_line(number, text):
    return f"sed 's/^{number}$/{text}/' app.txt > new; cat new > app.txt; rm new"


def run_plan(world, **tasks):
    """Run shell jobs, each given as its command or its arguments, and return them by name."""
    tasks = [
        {"name": name, **(task if isinstance(task, dict) else {"prompt": task})}
        for name, task in tasks.items()
    ]
    ids = [job.id for job in world.api.start_jobs(tasks, agent="shell").jobs]
    return {job.name: job for job in world.api.await_jobs(ids, timeout_seconds=120).jobs}
