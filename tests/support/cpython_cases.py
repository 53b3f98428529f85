"""Usage: cpython_cases.py LEFT_OUT MODULE...

Runs modules of CPython's own tests, but not the cases whose ids match the pattern LEFT_OUT. Prints
a JSON object that has "passed", "failed" or "skipped" for each id.
"""

import json
import os
import re
import signal
import sys
import unittest
from collections.abc import Iterator


def cases(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for member in suite:
        if isinstance(member, unittest.TestSuite):
            yield from cases(member)
        else:
            yield member


def name(case: unittest.TestCase) -> str:
    return case.id().removeprefix("test.").split()[0]  # A subtest counts as its case.


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Some cases print.
    suite = unittest.defaultTestLoader.loadTestsFromNames(f"test.{each}" for each in sys.argv[2:])
    chosen = [case for case in cases(suite) if not re.search(sys.argv[1], name(case))]
    outcomes = dict.fromkeys(map(name, chosen), "passed")
    result = unittest.TestResult()
    unittest.TestSuite(chosen).run(result)
    outcomes |= {name(case): "skipped" for case, _ in result.skipped}
    for case, traceback in result.errors + result.failures:
        outcomes[name(case)] = "failed"
        print(case.id(), traceback, file=sys.stderr)
    with answer:
        json.dump(outcomes, answer)


main()
