"""What we add: a test against label shift, translations, and closed forms."""
