"""tally.py FOLDER NAME=STATUS...: sums the steps of a run, and exits with 1 if any failed.

A step with a JUnit report, FOLDER/NAME.xml, counts as its cases, and any other as one.
"""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    marks = {child.tag for child in case}
    if marks & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in marks else "passed"


def count(report: Path, succeeded: bool) -> Counter[str]:
    if not report.exists():
        return Counter(["passed" if succeeded else "failed"])
    cases = Counter(outcome(case) for case in ElementTree.parse(report).iter("testcase"))
    if not succeeded:  # a crash or a collection error may leave no failed case behind
        cases["failed"] = max(cases["failed"], 1)
    return cases


def main(folder: str, *steps: str) -> bool:
    total: Counter[str] = Counter()
    for step in steps:
        name, status = step.split("=")
        cases = count(Path(folder, f"{name}.xml"), succeeded=status == "0")
        if cases["failed"]:
            print(f"Failed: {name}")
        total += cases
    skipped = f", {total['skipped']} skipped" if total["skipped"] else ""
    print(f"{total['passed']} passed, {total['failed']} failed{skipped}")
    return total["failed"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
