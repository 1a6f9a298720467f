"""What we add: correcting label noise, and open-set prototypes."""
