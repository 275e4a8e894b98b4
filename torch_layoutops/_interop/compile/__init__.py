"""The pass that lets Inductor fuse our ops with their neighbours."""
