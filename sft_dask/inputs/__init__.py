"""The data of one fit: opened, aligned, and reduced to sufficient statistics."""
