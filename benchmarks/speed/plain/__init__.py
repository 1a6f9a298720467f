"""The papers' steps, written as a competent reader would: the tests' oracles, and peers where no library exists."""
