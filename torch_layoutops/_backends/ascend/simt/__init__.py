"""The col2im of the Ascend 950 that runs a thread for each pixel."""
