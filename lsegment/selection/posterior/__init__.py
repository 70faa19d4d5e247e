"""The default selector: a fitted prior and feature-space likelihoods, over refined masks."""
