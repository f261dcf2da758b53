"""The blocks of a Gibbs sampler, which hold a draw from their complete conditional."""
