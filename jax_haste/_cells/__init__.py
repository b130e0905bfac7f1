"""What a layer computes: each cell's parameters and maths, and the options that all share."""
