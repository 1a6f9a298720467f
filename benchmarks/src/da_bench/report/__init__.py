"""`da-bench report`: a suite's results as a paper would print them."""
