"""Each module in this package is a scenario, discovered by its name.

A scenario has a one-line docstring and `measure_scenario(run)`, which yields `Measurement`s and
raises if a correctness check fails. `IS_LARGE = True` excludes it from the default set.
`one_customer.py` is a short example.
"""
