"""Speed against peers. Each module named after a package lists its `CASES`, and `plain` has the papers written out."""
