"""Running SQL: queries over checked rows, and the statements that define and fill tables."""
