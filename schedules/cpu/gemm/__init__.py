"""General matrix multiplication (GEMM) in register tiles, which convolutions run on too."""
