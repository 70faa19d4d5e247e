"""The decoder-only VAE of section 3.3, for DSA. `settings` and `frames` import no torch."""
