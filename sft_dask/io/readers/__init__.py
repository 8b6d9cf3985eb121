"""A reader for each kind of input. `sft_dask.io.inputs` is the way in."""
