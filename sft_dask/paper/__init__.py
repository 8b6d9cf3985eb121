"""The experiments of Shen and Guo: their data, splits, methods and published figures."""
