import pytest

from ppl.distributed import sampling, scheduler


@pytest.fixture
def large(monkeypatch):
    """Any data is too large to keep in memory, and to be its own sample."""
    monkeypatch.setattr(scheduler, "MOST_RESIDENT", 0)
    monkeypatch.setattr(sampling, "LEAST_SAMPLE", 400)
    monkeypatch.setattr(sampling, "SAMPLE_PER_UNKNOWN", 0)
