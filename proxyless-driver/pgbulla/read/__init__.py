"""Joining the server's provers to the verifier and the keyring."""
