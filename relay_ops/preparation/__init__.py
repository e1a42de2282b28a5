"""From a photo's pixels to a model's values, and back.

`intake.py` and `outlet.py` state each rule once, on the `Images` of `images.py`. `expressions.py` makes them operators
of the model, and `arrays.py` applies them to arrays, for a model that is already built.
"""
