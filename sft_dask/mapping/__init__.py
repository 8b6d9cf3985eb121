"""The sparse map from the pairs: choosing its weights, solving, and holding pairs out."""
