"""The one binding to the C core. Nothing outside this package calls it."""
