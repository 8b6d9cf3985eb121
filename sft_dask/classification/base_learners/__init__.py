"""The ways to carry the classes into the target, which the stack weighs on held-out pairs."""
