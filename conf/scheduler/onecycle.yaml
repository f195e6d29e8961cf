# Up from a 25th of the rate, then down to zero.
name: onecycle
warmup: auto  # the share of the steps; auto: 0.25, and less where a table may stop early
