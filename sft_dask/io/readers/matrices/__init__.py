"""Files of bare matrices: NumPy, MATLAB, Matrix Market and 10x Genomics."""
