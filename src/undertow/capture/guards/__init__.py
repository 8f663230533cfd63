"""What a staged call reads from outside, and the test that its program still applies."""
