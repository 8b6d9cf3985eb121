"""Statistics that stream: moments, class means, seeded samples, scales and fences."""
