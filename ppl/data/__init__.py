"""Turning data as users hold it into checked arrays, codes, labels and shapes."""
