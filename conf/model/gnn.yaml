# For graphs: a network that passes messages along the edges.
hidden: 64
layers: auto  # the hops that it looks; auto: 2 or those of dataset.neighbours for nodes, 3 for whole graphs
dropout: 0.5
