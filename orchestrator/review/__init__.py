"""Reading a job's change and the blockers of its merge. No branch or file changes here."""
