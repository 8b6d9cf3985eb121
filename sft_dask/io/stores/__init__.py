"""Disks and object stores: URLs, locks, and putting a whole output in place."""
