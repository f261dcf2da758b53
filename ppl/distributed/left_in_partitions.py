"""What stands on the driver for the rows and their factors, which stay in their partitions."""

from typing import Any, NoReturn

from ppl.errors import DataError
from ppl.posterior.joint.withheld import Withheld


class LeftInPartitions(Withheld):
    def refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise DataError(
            f"This needs {self.what} in memory, but the fit is of Dask data, whose rows stay in their partitions. "
            "Read a variable by name, give rows to `predict`, `infer` or `log_predictive`, or fit data in memory."
        )

    __array__ = __array_ufunc__ = __call__ = __getitem__ = __len__ = refuse
