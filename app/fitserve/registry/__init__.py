"""The SQL records of datasets, jobs, models and versions, and the queries on them."""
