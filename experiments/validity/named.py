"""Coverage on the named untidy designs."""

from random_designs import NAMED, fit_to
from running import covers, generator, intervals, show

FORMS = ("rq", "cqr", "aided rq", "aided cqr")


def replicate(name, form, stream):
    draw, tau = NAMED[name]
    return intervals(lambda: fit_to(draw(generator(name, stream)), form, tau), ["x1"])


def named(run, options):
    def cell(name, form):
        return covers(run(replicate, name, form, times=0.1 if "aided" in form else 0.4), 1)

    rows = ([name, *(cell(name, form) for form in FORMS)] for name in NAMED)
    show("Coverage of the first slope", ["design", *FORMS], rows)
