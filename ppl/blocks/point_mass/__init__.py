"""Variables held at one value of their complete conditional."""
