"""Where work runs: streamed passes, tasks and column blocks, in this process or on workers."""
