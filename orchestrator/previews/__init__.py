"""A job's app, running where a person can try it."""
