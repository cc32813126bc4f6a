"""Small programs that run on the way into confinement. Each start pays for what they import."""
