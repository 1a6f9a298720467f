"""The user's own image classifier, and the corrections inside it."""
