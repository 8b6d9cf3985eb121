"""One way through a fit: inputs, statistics, the map, then what predicts. Each step gives a frozen result."""
