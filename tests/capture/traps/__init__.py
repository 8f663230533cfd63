"""Small programs on which a staged program could part from a plain call.

Every public function takes a vector of six or more numbers near 1, and a small integer that
may be zero. Some raise for some inputs.
"""
