"""That no example of the manual escapes the other tests."""

from user import examples

TRIED = [("c",), ("cpp",), ("cmake",), ("dockerfile",), ("python",), ("rust",)]
TRIED += [("sh", start) for start in ("cargo add", "cmake -B", "eval ", "lastcall ", "pip install git+", "tar ")]


def test_every_example_is_of_a_kind_that_a_test_runs():
    assert set(examples()) == {example for kind in TRIED for example in examples(*kind)}
