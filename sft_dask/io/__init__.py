"""Reading users' data, writing results, and the stored formats."""
