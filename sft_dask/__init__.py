"""Label data in a new feature space from labels in an old one, out of core on Dask and Zarr."""

__version__ = "0.1.0"
