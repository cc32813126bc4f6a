import pytest

pytest.register_assert_rewrite(
    *(f"tests.proofs.{name}" for name in ("faults", "observing", "person", "scenes", "way_out"))
)
