"""How each kind of field becomes a tensor that a model can take."""
