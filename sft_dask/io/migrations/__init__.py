"""What earlier releases stored, brought up to date. No other module knows of a release."""
