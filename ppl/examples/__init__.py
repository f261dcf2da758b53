"""Three programs that use public names only. Each has `model(...)`, and a `demo()` that fits it to real data."""
