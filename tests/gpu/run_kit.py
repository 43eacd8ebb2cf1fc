"""The kit's `run`. With no arguments it runs `slicewise selftest`, and then the tests.

run selftest [FLAGS]    only the first
run tests [ARGUMENTS]   only the second; the arguments are pytest's
"""

import sys
from pathlib import Path

KIT = Path(__file__).resolve().parents[2]


def selftest(flags):
    from slicewise.cli.entry import main

    return main(["selftest", *flags])


def tests(arguments):
    import pytest

    # The machine's own plugins may be for another pytest.
    options = ["--disable-plugin-autoload", "-p", "pytest_timeout", f"--config-file={KIT}/pytest.ini"]
    return pytest.main([*options, str(KIT / "tests/gpu"), *arguments])


def main(arguments):
    if not (3, 11) <= sys.version_info[:2] <= (3, 13):
        return f"the kit needs Python 3.11 to 3.13, and this is {sys.version.split()[0]}; name one in $PYTHON"
    sys.path.insert(0, str(KIT))  # Not in PYTHONPATH, which PyTorch's processes would inherit.
    if not arguments:
        selftest_status = selftest([])
        sys.stdout.flush()
        return tests([]) or selftest_status
    if arguments[0] not in ("selftest", "tests"):
        return __doc__
    return (selftest if arguments[0] == "selftest" else tests)(arguments[1:])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
