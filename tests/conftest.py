from contextlib import ExitStack

import pytest

from ppl.thresholds import thresholds


@pytest.fixture
def force():
    """`force(name=value)` sets thresholds until the test ends."""
    with ExitStack() as stack:
        yield lambda **values: stack.enter_context(thresholds.forced(**values))
