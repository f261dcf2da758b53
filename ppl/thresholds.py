"""The sizes at which the library changes its way of computing something.

Each is read when it is needed, so a test can send small data down the path that large data takes:

    with thresholds.forced(least_tiled=1):
        model.fit(data)
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(slots=True)
class Thresholds:
    """Every threshold that a test must be able to force. The others are constants beside the code that reads them."""

    least_tiled: int = 2**15
    """A term that touches fewer numbers than this is not worth a pass over tiles."""
    least_for_expression: int = 2**20
    """A result whose operations touch fewer numbers than this is evaluated before its code could be generated."""
    tile_entries: int = 2**18
    """A tile's largest temporary has about this many numbers, so that it stays in cache."""
    thread_work: int = 2**20
    """Touching this many numbers is worth a thread."""
    fewest_local_members: int = 64
    """A block with fewer members than this is not worth solving tile by tile."""
    fewest_unbuilt_residuals: int = 20_000
    """A residual with fewer entries than this is quicker to build than to expand."""
    least_for_kernel: int = 20_000
    """The fewest numbers for which a kernel is used. With fewer, NumPy is done before it would have loaded."""
    least_for_thin_product: int = 2**16
    """The fewest entries for which a matrix is multiplied with a few vectors by a kernel, and not by BLAS."""
    fewest_matrices_for_kernel: int = 128
    """The fewest small matrices for which a kernel whose vector lanes run across the batch beats LAPACK."""
    smallest_matrix_product: int = 64
    """A batch of matrix products that each take fewer operations than this is faster as one einsum."""
    least_for_compiling: int = 1500
    """The interpreter runs this many innermost steps a hundred times over before Numba has loaded."""
    most_resident_bytes: int = 2**28
    """Dask data of up to this many bytes stays in memory between passes, when there is no client."""
    resident_share_of_workers: float = 1 / 3
    """Dask data stays with a client's workers between passes if it takes at most this share of their free memory."""
    least_sampled_numbers: int = 2**20
    """The sample of Dask data on which a start is found holds at least this many numbers."""
    sampled_per_unknown: int = 24
    """The numbers that the sample also holds for each unknown that the partitions share."""
    least_local_move: float = 1e-2
    """A new member has converged once no mean of its moves by this many standard deviations in an update."""
    fewest_for_preview: int = 2000
    """The fewest entries for which a posterior's first rows are shown without reading it whole."""
    least_factorised: int = 2**17
    """Terms that range over fewer entries than this do not repay the search for their common multipliers."""
    least_tabulated: int = 2**13
    """The fewest rows for which those that only pick entries of tables are counted into a table of their own."""
    rows_for_a_member: int = 8
    """The rows for each member of a plate from which rows are summed into members before they meet their tables."""
    narrowest_packed: int = 8
    """The fewest entries for which each member of a Gaussian block keeps only one triangle of its covariance."""
    most_block_bytes: int = 10**9
    """A merged block of q may take this much memory."""
    least_search_work: float = 4e9
    """A search for a higher maximum may waste this many operations, about a second's, however quick the fit was."""
    fewest_searched_rows: int = 4096
    """A search of large data runs on a sample of at least this many rows."""
    seconds_before_bar: float = 2.0
    """A fit that has run this long gets a progress bar."""
    least_lane_work: int = 2**21
    """A thread of a collapsed sweep has its own copy of the counts, which is worth it for this many states."""
    most_for_joint_move: int = 2**19
    """A conjugate block joins a sampler's Hamiltonian move if that adds no array larger than this to the gradient."""
    most_for_batch_of_chains: float = 5e5
    """Gibbs chains are swept as one batch if a sweep of one takes at most this many operations."""
    most_draw_bytes: int = 512 * 2**20
    """A sampler keeps every draw of its smallest variables in half of this, and thins the rest to fit the other."""
    most_variance_inflation: float = 1e11
    """A Gaussian with a variance this many times its conditional variance has few digits left, and is deflated."""
    fewest_unrefined: int = 50_000
    """The fewest observed values for which a fit that has blocks of its own is not refined."""
    most_refining_work: float = 1e9
    """Refinement may take this many evaluations of the density of one row."""
    most_response_flops: float = 5e8
    """Linear response that was not asked for may take this many operations."""

    @contextmanager
    def forced(self, **values: float) -> Iterator[None]:
        """Give some thresholds other values, in all threads, until the block ends."""
        earlier = {name: getattr(self, name) for name in values}
        self._assign(values)
        try:
            yield
        finally:
            self._assign(earlier)

    def _assign(self, values: dict[str, float]) -> None:
        for name, value in values.items():
            setattr(self, name, value)


thresholds = Thresholds()
