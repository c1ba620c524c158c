"""What owners and fog gateways keep, and write to each other. See docs/spec/fog-protocol.md."""
