"""Who runs what, and when: the start, the queue, a job's processes, and waiting."""
