"""The fitserve command."""
