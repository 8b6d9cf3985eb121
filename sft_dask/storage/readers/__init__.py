"""A reader for each kind of input. `sft_dask.storage.inputs` is the way in."""
