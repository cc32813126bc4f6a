"""One run of a job, with no database: prepare, the agent's turn, settle, checks."""
