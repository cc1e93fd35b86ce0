"""The one exception that jaxqr raises on purpose."""


class JaxqrError(ValueError):
    """Bad input or a failed fit. The message names the cause and the remedy."""
