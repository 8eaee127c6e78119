"""Learn a function from samples on a manifold, with an atlas of ConvResNets."""
