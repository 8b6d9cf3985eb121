"""The format of models, moments, checkpoints and sweep entries."""
