"""The stages of a fit, in the one order that every estimator and command takes."""
