"""Pure functions that every other layer builds on."""
