"""From a request and a dataset to a validated artifact."""
