"""Planning decides which blocks are updated when, and in which pass over the data. A plan is plain data."""
