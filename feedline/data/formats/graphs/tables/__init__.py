"""A graph as tables: of nodes, of edges, and perhaps of labels."""
