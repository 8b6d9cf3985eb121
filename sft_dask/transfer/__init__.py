"""How answers are carried from one space to the other, on arrays in memory. No Dask or Zarr."""
