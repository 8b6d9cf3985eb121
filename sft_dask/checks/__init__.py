"""Faults in the data: outliers, duplicates, other units, and rows that the pairs do not cover."""
