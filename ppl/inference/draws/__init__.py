"""What is done with the draws of any sampler: they are recorded, relabelled, and checked for mixing."""
