# A random resized crop and a flip.
crop: 0.35
flip: true
