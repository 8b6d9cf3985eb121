"""Results, in the formats that users ask for."""
