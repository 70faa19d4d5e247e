"""The Detection Selection Algorithm of chapter 3: keep the boxes whose objects best redraw the image."""
