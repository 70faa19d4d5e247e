"""The Patchwork of Parts model (Amit and Trouvé 2007), as in section 2.3 of the thesis. No torch."""
