"""Reading the user's search log and product catalogue, and mapping their columns to ours."""
