"""Networks and heads: pretrained backbones, the frozen encoder, and models that users bring."""
