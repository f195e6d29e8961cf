# A shift for images of up to 64 pixels, a crop and a flip for larger ones.
shift: auto
crop: auto
flip: auto
