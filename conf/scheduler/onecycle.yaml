# Up from a 25th of the rate, then down to zero.
name: onecycle
warmup: 0.25
