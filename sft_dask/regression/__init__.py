"""Values for target rows: the source's calibration, and the routes that carry it over."""
