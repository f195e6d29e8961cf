"""Networks for graphs in plain torch, and how any module is given a batch of graphs."""

from feedline.nn.graphs.calling import holds_graph
from feedline.nn.graphs.length import recipe
from feedline.nn.graphs.nodes import NodeNetwork
from feedline.nn.graphs.whole import GraphNetwork

__all__ = ["GraphNetwork", "NodeNetwork", "holds_graph", "recipe"]
