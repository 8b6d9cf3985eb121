"""What a fit is asked for, and the checks of each setting."""
