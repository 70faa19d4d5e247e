"""A complete run in other tools' formats, one file for each."""
