# Arrays that share a first dimension: .npz (NumPy's or SciPy's), .npy, .pt or safetensors.
factory: null  # in place of a path: module:callable that gives a TensorDataset
