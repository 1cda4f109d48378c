"""Post a table; get a versioned, honestly evaluated, very fast prediction endpoint."""
