"""Landing jobs on their target: one, or a queue of them."""
