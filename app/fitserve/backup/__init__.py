"""An installation as one file, whichever database and store it has."""
