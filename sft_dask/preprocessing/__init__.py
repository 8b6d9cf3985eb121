"""Steps on rows, fitted out of core and applied to each block as it is read."""
