"""A fit as a whole: its summary, its rank among others, its priors' conflicts and its export."""
