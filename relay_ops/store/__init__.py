"""What is kept on disk. Needs no TVM."""
