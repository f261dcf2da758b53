import pytest


@pytest.fixture
def large(force):
    """Any data is too large to keep in memory, and to be its own sample."""
    force(most_resident_bytes=0, least_sampled_numbers=400, sampled_per_unknown=0)
