"""What the owner has declared: tables, devices, exclusions and paths."""
