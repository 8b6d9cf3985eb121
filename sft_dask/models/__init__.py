"""Fitted models: what they say of new rows, and their stored form."""
