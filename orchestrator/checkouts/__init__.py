"""The pool of checkouts, and the environment and confinement of a command in one."""
