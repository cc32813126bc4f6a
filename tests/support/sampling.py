"""Which cases of the large matrices run outside a long run. A seed chooses them."""

import os
import random
from collections import defaultdict

import pytest

SEED = os.environ.get("SIDEBRANCH_TEST_SEED", "")
# A test takes the values of these in turn, across its other cases.
_ALTERNATING = ("either_world", "act", "back_end")


def only_if_long(is_repeat=lambda **_: True):
    """Marks a test whose cases are too many for CI. `is_repeat` gets a case's parameters."""
    return pytest.mark.long_cases.with_args(is_repeat)


def sampled(items):
    cases = defaultdict(lambda: defaultdict(list))  # by test, then by its other parameters
    for item in items:
        call = getattr(item, "callspec", None)
        parameters = call.params if call else {}
        if (mark := item.get_closest_marker("long_cases")) and mark.args[0](**parameters):
            continue
        others = repr([value for name, value in parameters.items() if name not in _ALTERNATING])
        alternates = not parameters.keys().isdisjoint(_ALTERNATING)
        cases[item.nodeid.partition("[")[0]][others if alternates else item.nodeid].append(item)
    chosen = set()
    for test, groups in cases.items():
        # The second pass, on the newest git, takes the cases that the first one leaves.
        first = random.Random(f"{SEED} {test}").randrange(2)
        first += bool(os.environ.get("SIDEBRANCH_TEST_NEW_FORMATS"))
        for turn, group in enumerate(groups.values(), first):
            chosen.add(group[turn % len(group)])
    return [item for item in items if item in chosen]
