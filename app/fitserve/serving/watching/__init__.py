"""What is learnt from traffic: drift, kept predictions, shadows, and figures on outcomes."""
