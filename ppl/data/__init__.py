"""From data as users hold it to checked arrays, codes, labels and shapes."""
