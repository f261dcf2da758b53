"""Running a fit: start, sweep, stop. Prints nothing but its progress bar."""
