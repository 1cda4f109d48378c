"""The ways to ask for a prediction. Each turns a `Call` into a `Reply`."""
