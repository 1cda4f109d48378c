"""One module for each algorithm, and the parts that they share."""
