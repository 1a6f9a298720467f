"""The MLflow store: where it is, what is sent to it, and what is read back."""
