"""Functions of arrays, each numerical idea once. Nothing here knows of files, Dask or fits."""
