"""What stands for the training rows in a fit that was saved without them."""

from typing import Any, NoReturn

from numpy.lib.mixins import NDArrayOperatorsMixin

from ppl.errors import DataError
from ppl.posterior.joint.posterior import JointPosterior


class Withheld(NDArrayOperatorsMixin):
    """In place of an array or a factor. It may be passed around, and any use of it says why it is not there."""

    def __init__(self, what: str) -> None:
        self.what = what

    def refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise DataError(
            f"This needs {self.what}, but the fit was saved with `data=False`, which leaves out the training rows and "
            "what is recomputed from them. Give rows to `predict` or `infer`, or save the fit with its data."
        )

    __array__ = __array_ufunc__ = __call__ = __getitem__ = __len__ = refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self.refuse()


def is_readable(posterior: JointPosterior, name: str) -> bool:
    """Whether nothing that a variable's posterior is made of was withheld."""
    for origin in posterior.origins(name):
        if origin == "prior":
            return all(is_readable(posterior, parent) for parent in posterior.graph[name].parents)
        if isinstance(
            posterior.factors[origin].cache.solve if origin != "data" else posterior.dataset.values[name], Withheld
        ):
            return False
    return True
