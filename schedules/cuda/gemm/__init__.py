"""General matrix multiplication (GEMM) in tiles, which convolutions run on too."""
