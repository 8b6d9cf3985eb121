"""Searching a vector index while its documents are embedded again with a new model."""
