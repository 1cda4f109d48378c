"""The artifact: reader, features, four scorers, links and combiner."""
