"""Fine-tuning Mask R-CNN. `settings` and `examples` import no torch."""
