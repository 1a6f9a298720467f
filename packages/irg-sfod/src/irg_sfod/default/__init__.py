"""What we add to the paper: AdaBN, pseudo-labels for faint classes, and checks against collapse."""
