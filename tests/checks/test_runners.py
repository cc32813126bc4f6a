"""Counts and failures, from what each runner prints for a test that passes and one that fails."""

import pytest

from orchestrator.checks.runners import PrintedReport, Report

pytestmark = pytest.mark.quick

PRINTED = {
    "pytest": "FAILED t.py::halves - assert 1 == 2\n=== 1 failed, 1 passed, 3 xpassed in 0.1s ===",
    "unittest": "FAIL: halves (t.T)\n-----\nTraceback:\n  f()\nAssertionError: 1 != 2\n\n------\n"
    "Ran 4 tests in 0.0s\n\nFAILED (failures=1, skipped=1, expected failures=1)",
    "vitest": "a test:  FAIL  a.js > halves\na test: AssertionError: expected 1 to be 2\n"
    "a test:  Test Files  1 failed (1)\na test:       Tests  1 failed | 1 passed (2)",
    "jest": "  ● s › halves\n\n    expect(received).toBe(expected)\n\n    Expected: 2\n"  # noqa: RUF001
    "Test Suites: 1 failed, 1 total\nTests:       1 failed, 1 passed, 2 total",
    "node": "not ok 2 - halves\n  ---\n  error: |-\n    1 !== 2\n  code: 'E'\n# pass 1\n# fail 1",
    "cargo": "---- halves stdout ----\n\nthread 'halves' panicked at l.rs:1:\n  right: 2\n"
    "test result: FAILED. 1 passed; 1 failed; 7 ignored; 0 measured; finished in 0.00s",
    "go": "=== RUN   good\n    a_test.go:3: noise\n--- PASS: good (0.00s)\n=== RUN   halves\n"
    "    a_test.go:4: want 2\n--- FAIL: halves (0.00s)",
    "go-json": '{"Action":"output","Output":"--- PASS: good (0.00s)\\n"}\n'
    '{"Action":"output","Output":"    a_test.go:4: want 2\\n"}\n'
    '{"Action":"output","Output":"--- FAIL: halves (0.00s)\\n"}',
}


@pytest.mark.parametrize("runner", PRINTED)
def test_a_runners_output_is_read_however_it_arrives(runner):
    for size in (1, 7, 1000):
        report, text = PrintedReport(), f"{PRINTED[runner]}\n".replace("\n", "\r\n")
        for start in range(0, len(text), size):
            report.feed(text[start : start + size])
        assert report.counts == {"passed": 1, "failed": 1}
        [(name, assertion)] = report.failures.items()
        assert "halves" in name and "2" in "".join(assertion) and "noise" not in report.excerpt()


def test_a_junit_report_counts_no_skipped_test(tmp_path):
    cases = '<testcase/><testcase><skipped/></testcase><testcase classname="A" name="b">'
    fault = '<failure message="expected 2"/></testcase>'
    (path := tmp_path / "TEST-A.xml").write_bytes(f"<testsuite>{cases}{fault}</testsuite>".encode())
    (report := Report()).read_junit(path)
    assert report.counts == {"passed": 1, "failed": 1}
    assert report.excerpt() == "[Failed: A.b]\n    expected 2\n"
