"""From a typed graph to the steps of one call: fusion, kernels and memory. Needs no TVM."""
