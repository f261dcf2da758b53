"""What every kind of block shares: the protocols `Block` and `Factor`, and the marginals that factors give."""
