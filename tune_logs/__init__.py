"""The tuning records that ship, a file for each target. `python -m benchmarks.make_records` remakes them."""
