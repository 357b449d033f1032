"""The entry point of each Bazel test target: runs pytest on the file that it is given."""

import sys

import pytest


class SkippedModules:
    """Notes whether a whole file was skipped, as one is for want of an optional package."""

    found = False

    def pytest_collectreport(self, report):
        self.found |= report.skipped


if __name__ == "__main__":
    skipped = SkippedModules()
    code = pytest.main(["-p", "no:cacheprovider", *sys.argv[1:]], plugins=[skipped])
    sys.exit(0 if code == pytest.ExitCode.NO_TESTS_COLLECTED and skipped.found else code)
