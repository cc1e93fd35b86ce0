"""All the draws of a bootstrap at once, with the draws as the last axis of every array.

These solvers stand beside those of one fit for their speed: draws share X, so a pass over all of
them is a few matrix products. They say which draws they have settled, and the caller gives the
rest to the solvers of one fit.
"""
