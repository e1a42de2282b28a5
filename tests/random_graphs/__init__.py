"""A random-graph tester: `python -m tests.random_graphs --seed 0 --count 2000`.

`signatures` says which calls of each operator are valid, `generator` chains them into programs with free dims, and
`runner` checks both tiers against `tests.reference`, within the bounds of `tolerance`, and shrinks what fails.
"""
