"""What language models and text encoders share: settings, tokenizers, loading and saving."""
