"""VS, Oza and Patel, "Instance Relation Graph Guided Source-Free Domain Adaptive Object Detection", CVPR 2023."""
