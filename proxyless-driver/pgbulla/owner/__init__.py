"""What takes the owner's keyring: changing the manifest, writing, sharing and auditing."""
