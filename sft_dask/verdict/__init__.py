"""How far to trust a model, judged on held-out pairs."""
