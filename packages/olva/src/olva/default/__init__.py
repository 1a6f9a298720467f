"""What we add to the paper: a U-Net with a shape prior, Muon, self-training, and label-free checks."""
