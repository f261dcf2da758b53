import gc
from contextlib import ExitStack

import pytest

from ppl.thresholds import thresholds


def pytest_collection_finish():
    """The imported libraries and the tests live to the end, so the garbage collector need not look at them."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture
def force():
    """`force(name=value)` sets thresholds until the test ends."""
    with ExitStack() as stack:
        yield lambda **values: stack.enter_context(thresholds.forced(**values))
