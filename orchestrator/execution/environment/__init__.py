"""What a job's commands find around them, which must be the job's own code."""
