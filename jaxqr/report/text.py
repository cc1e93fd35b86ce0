"""Keep users' text as text in what jaxqr writes. For HTML, use `html.escape`."""

import re
import unicodedata

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After a row's \\, a bare [ or * would be read as its option.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
    }
)
_SYMBOLS = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_SYMBOLS |= {letter: _SYMBOLS[letter.lower()].title() for letter in "ΓΔΘΛΞΠΣΦΨΩ"}
_SYMBOLS |= {"−": "mathord-", "≤": "le", "≥": "ge"}
# pdfLaTeX refuses Greek letters in text, and curls quotes.
_GLYPHS = str.maketrans(
    {letter: f"$\\{name}$" for letter, name in _SYMBOLS.items()}
    | {"'": r"\textquotesingle{}", "`": r"\textasciigrave{}", '"': r"\texttt{\char34}"}
)
_NUMBER = re.compile(r"(\(?)(-?)(\d[\d.]*)(?:e([-+]\d+))?(\)?)")


def for_csv(text: str) -> str:
    """Text that a spreadsheet will not run as a formula.

    >>> for_csv("=1+1"), for_csv("income")
    ("'=1+1", 'income')
    """
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def for_plot(text: str) -> str:
    r"""Text that Matplotlib will not parse as mathematics.

    >>> print(for_plot("$x_$"))
    \$x_\$
    """
    return text.replace("$", r"\$")


def for_latex(text: str) -> str:
    r"""Text for one cell of a LaTeX table.

    >>> print(for_latex("5% & x_1"))
    5\% \& x\_1
    """
    return _one_line(text).translate(_LATEX)


def typeset(text: str) -> str:
    r"""As `for_latex`, for print: numbers get a true minus sign, and names keep their glyphs.

    >>> print(typeset("-1.5e-07"), typeset("Δy--x"))
    $-$1.5$\times 10^{-7}$ $\Delta$y-{}-x
    """
    if not (number := _NUMBER.fullmatch(text)):
        return re.sub("-(?=-)", "-{}", for_latex(text)).translate(_GLYPHS)
    opening, sign, digits, exponent, closing = number.groups()
    power = "" if exponent is None else rf"$\times 10^{{{int(exponent)}}}$"
    return f"{opening}{'$-$' * bool(sign)}{digits}{power}{closing}"


def for_markdown(text: str) -> str:
    r"""Text for one cell of a Markdown table.

    >>> print(for_markdown("<b> | x_1"))
    \<b\> \| x\_1
    """
    return re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", _one_line(text))


def for_terminal(text: str) -> str:
    r"""Text whose control characters, other than line ends and tabs, are spelt out.

    >>> print(for_terminal("\x1b[2Jincome"))
    \x1b[2Jincome
    """
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())
