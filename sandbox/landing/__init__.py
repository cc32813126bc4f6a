"""Moving a branch together with its checkout."""
