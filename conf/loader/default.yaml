batch_size: auto   # the global batch, divided among processes
num_workers: auto
shuffle: true      # false is source order
drop_last: false   # for training only
pin_memory: auto   # auto: when training on CUDA
collate_fn: null   # module:callable, given the list of samples
cache: auto        # auto, off
cache_limit: null  # for all stores together, such as 20GB; by default half the free space
timeout: 600       # seconds without a batch before the run stops
