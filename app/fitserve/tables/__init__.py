"""Reading files, inferring column types and profiling them."""
