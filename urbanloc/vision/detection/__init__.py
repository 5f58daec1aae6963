"""Finding objects in photos with Hugging Face models. Only `models` imports PyTorch and transformers."""
