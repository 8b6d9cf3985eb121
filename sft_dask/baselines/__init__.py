"""The classic methods that the sparse map is compared with."""
