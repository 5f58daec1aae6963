"""The pretrained models: where their weights come from, and the networks that run them."""
