"""Many settings tried on one pass over the data, and ranked without target labels."""
