"""Pickles, and the formats that were nothing else: format 1, and that of release 0.1.0.

    calls, pickles    a pickle read as inert calls, of which only listed ones are carried out
    arrays, frames    NumPy's and Python's values, and those of pandas and Arrow, from such calls
    first_release     the objects of 0.1.0 as records of format 1
    first_formulas    its formulas, which were Formulaic's objects
    format1           records of format 1 as the schema

These modules know no class of the present release, so no change to those classes reaches them.
"""
