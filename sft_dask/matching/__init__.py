"""Self-learning of the map from unpaired rows that are matched to each other."""
