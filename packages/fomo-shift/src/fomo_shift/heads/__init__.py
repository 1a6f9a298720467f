"""The frozen classifier on top: trained here, or brought by the user."""
