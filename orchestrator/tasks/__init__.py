"""Background work: its table, its supervisor, waiting for it and stopping it."""
