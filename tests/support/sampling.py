"""Which cases of the large matrices run outside a long run. A seed chooses them."""

import os
import random
from collections import defaultdict

import pytest

SEED = os.environ.get("SIDEBRANCH_TEST_SEED", "")
# A test takes the values of these in turn, across its other cases.
_ALTERNATING = ("either_world", "act", "back_end", "agent")
_MANY_CASES = 4


def only_if_long(is_repeat=lambda **_: True):
    """Marks a test whose cases are too many for CI. `is_repeat` gets a case's parameters."""
    return pytest.mark.long_cases.with_args(is_repeat)


def sampled(items):
    tests = defaultdict(list)
    for item in items:
        mark = item.get_closest_marker("long_cases")
        if not (mark and mark.args[0](**_parameters(item))):
            tests[item.nodeid.partition("[")[0]].append(item)
    chosen = {item for test, cases in tests.items() for item in _cases_to_run(test, cases)}
    return [item for item in items if item in chosen]


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _cases_to_run(test, cases):
    """Only those that need a world are costly."""
    if cases[0].get_closest_marker("every_case") or "empty_world" not in _fixtures(cases[0]):
        return cases
    chance, forms = random.Random(f"{SEED} {test}"), defaultdict(list)
    for item in cases:
        others = [each for name, each in _parameters(item).items() if name not in _ALTERNATING]
        forms[repr(others)].append(item)
    groups = list(forms.values())
    if len(groups) >= _MANY_CASES:
        groups = groups[chance.randrange(2) :: 2]
    turns = enumerate(groups, chance.randrange(6))
    return [group[turn % len(group)] for turn, group in turns if _is_for_this_git(test, turn)]


def _fixtures(item):
    return {*item.fixturenames, *["empty_world"] * ("either_world" in item.fixturenames)}


def _is_for_this_git(test, turn):
    """Where two passes run the same tests on two gits, each takes half. Hooks differ too much."""
    shared = tuple(os.environ.get("SIDEBRANCH_TEST_ON_TWO_GITS", "").split())
    is_newest = bool(os.environ.get("SIDEBRANCH_TEST_NEW_FORMATS"))
    return not test.startswith(shared) or "hooks" in test or turn % 2 == is_newest
