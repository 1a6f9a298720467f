"""Our recipe: test-time adaptation of the answers alone, safe under label shift. Start at `regrading`."""
