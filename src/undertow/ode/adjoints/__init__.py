"""The ways in which a finished solve gets its derivatives."""
