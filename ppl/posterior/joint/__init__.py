"""What is known of each variable, and how expressions are evaluated and drawn under it."""
