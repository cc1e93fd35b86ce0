"""Keep users' text as text in what jaxqr writes."""

import html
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
    letter: "\\" + unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_SYMBOLS |= {letter: _SYMBOLS[letter.lower()].title() for letter in "ΓΔΘΛΞΠΣΥΦΨΩ"}
# TeX has no command for the Greek letters that look like Latin ones.
_SYMBOLS |= {g: rf"\mathrm{{{x}}}" for g, x in zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True)}
_SYMBOLS |= {"ο": "o", "ς": r"\varsigma", "−": r"\mathord-", "∞": r"\infty", "√": r"\surd"}
_SYMBOLS |= {"≤": r"\le", "≥": r"\ge", "≠": r"\ne", "≈": r"\approx", "∆": r"\Delta"}
_SYMBOLS |= {low: f"_{digit}" for digit, low in enumerate("₀₁₂₃₄₅₆₇₈₉")}
_ACCENTS = {"\u0301": r"\acute", "\u0308": r"\ddot"}
# pdfLaTeX curls quotes.
_QUOTES = str.maketrans(
    {"'": r"\textquotesingle{}", "`": r"\textasciigrave{}", '"': r"\texttt{\char34}"}
)
# Controls but for tabs and line ends; marks that turn the text's direction; halves of characters.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMBER = re.compile(r"(\(?)(-?)(\d[\d.]*)(?:e([-+]\d+))?(\)?)")


def for_csv(text: str) -> str:
    """Text that a spreadsheet will not run as a formula.

    >>> for_csv("=1+1"), for_csv("income")
    ("'=1+1", 'income')
    """
    mark = "'" * text.lstrip().startswith(("=", "+", "-", "@"))
    return mark + for_terminal(text).replace("\n", r"\n")


def for_plot(text: str) -> str:
    r"""Text that Matplotlib will not parse as mathematics.

    >>> print(for_plot("$x_$"))
    \$x_\$
    """
    return for_terminal(text).replace("$", r"\$")


def for_latex(text: str) -> str:
    r"""Text for one cell of a LaTeX table.

    >>> print(for_latex("5% & x_1"))
    5\% \& x\_1
    """
    return "".join(map(_as_mathematics, on_one_line(text).translate(_LATEX)))


def _as_mathematics(character: str) -> str:
    """pdfLaTeX refuses Greek letters and most signs in text."""
    if character in _SYMBOLS:
        return f"${_SYMBOLS[character]}$"
    letter, *accents = list(unicodedata.normalize("NFKD", character))
    if letter not in _SYMBOLS:
        return character
    symbol = _SYMBOLS[letter]
    for accent in filter(None, map(_ACCENTS.get, accents)):
        symbol = f"{accent}{{{symbol}}}"
    return f"${symbol}$"


def typeset(text: str) -> str:
    r"""As `for_latex`, for print: numbers get a true minus sign, and names keep their glyphs.

    >>> print(typeset("-1.5e-07"), typeset("Δy--x"))
    $-$1.5$\times 10^{-7}$ $\Delta$y-{}-x
    """
    if not (number := _NUMBER.fullmatch(text)):
        return re.sub("-(?=-)", "-{}", for_latex(text)).translate(_QUOTES)
    opening, sign, digits, exponent, closing = number.groups()
    power = "" if exponent is None else rf"$\times 10^{{{int(exponent)}}}$"
    return f"{opening}{'$-$' * bool(sign)}{digits}{power}{closing}"


def for_markdown(text: str) -> str:
    r"""Text for one cell of a Markdown table.

    >>> print(for_markdown("<b> | x_1"))
    \<b\> \| x\_1
    """
    return re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", on_one_line(text))


def for_html(text: str) -> str:
    return html.escape(for_terminal(text))


def for_terminal(text: str) -> str:
    r"""Text whose control characters, other than line ends and tabs, are spelt out.

    >>> print(for_terminal("\x1b[2Jincome"))
    \x1b[2Jincome
    """
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def on_one_line(text: str) -> str:
    return text if text.isprintable() else for_terminal(" ".join(text.split()))
