"""Where work runs: streamed passes, column blocks on workers, clusters."""
