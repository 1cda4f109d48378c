"""The search behind `auto` and `tune`: candidates, their trials, and the blend of the best."""
