"""Random draws whose location or scale is differentiated."""
