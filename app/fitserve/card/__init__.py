"""The model card: one page about a version, for a reviewer."""
