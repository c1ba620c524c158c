"""What tables are made of: columns, types and terms. No I/O but the small files of `documents`."""
