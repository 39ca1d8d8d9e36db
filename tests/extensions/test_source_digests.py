import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import REPOSITORY

from bench.extensions.source_digests import _digest_source

SOURCE = b"def f(x, y=1):\n    if x:\n        y = x - 2\n    return g(y, 'a')\n"


def test_the_digest_is_the_same_in_every_python_version():
    assert _digest_source(SOURCE)[:16] == "b8349425b31cba36"


@given(st.sampled_from(sorted((REPOSITORY / "bench" / "distortions").glob("*.py"))))
def test_reformatting_changes_no_digest(file):
    assert _digest_source(ast.unparse(ast.parse(file.read_bytes())).encode()) == _digest_source(file.read_bytes())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"y=1", b"y=1.0"),
        (b"y=1", b"y=True"),
        (b"y=1", b"*, y=1"),
        (b"x - 2", b"2 - x"),
        (b"x - 2", b"x + 2"),
        (b"x - 2", b"x - 0"),
        (b"'a'", b"'a '"),
        (b"'a'", b"a"),
        (b"    return", b"        return"),
        (b"g(y, 'a')", b"g((y, 'a'))"),
    ],
)
def test_a_change_of_meaning_changes_the_digest(old, new):
    assert _digest_source(SOURCE.replace(old, new)) != _digest_source(SOURCE)
