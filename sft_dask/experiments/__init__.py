"""Sweeps, baselines and the paper's protocols."""
