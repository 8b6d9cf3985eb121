"""The objective of the sparse map, its penalties, and the ADMM that minimises it."""
