"""Elementary functions, written in the scalar IR so that they inline and vectorise with any op."""

from fusetune.compiler.ir.scalar import Body


def expand(body: Body) -> Body:
    """The same body, in primitives alone."""
    return body
