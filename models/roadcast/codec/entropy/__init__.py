"""From latents to layers of bytes: residual vector quantization and its arithmetic coder."""
