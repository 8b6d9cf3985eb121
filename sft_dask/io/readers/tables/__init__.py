"""Tables with named columns: the role of each, and the formats that Arrow reads."""
