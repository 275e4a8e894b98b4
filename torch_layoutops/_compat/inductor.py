"""Where a graph pass joins Inductor. Importing this module imports Inductor."""

from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass

__all__ = ["CustomGraphPass", "config"]
