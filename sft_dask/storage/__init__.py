"""Reading users' data, and the stored formats."""
