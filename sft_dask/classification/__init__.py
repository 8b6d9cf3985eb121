"""Labels for target rows: pseudo-labels, stacking, self-training and calibration."""
