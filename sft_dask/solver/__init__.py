"""The ADMM drivers, and the protocol for running column blocks."""
