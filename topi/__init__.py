"""What each operator computes, in TE. Nothing here knows a target or a graph.

A dim or a scale arrives as a number or, when known only at run time, as a TIR expression.
"""
