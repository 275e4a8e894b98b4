"""Where the ops meet torch's own functions, modules and tools."""
