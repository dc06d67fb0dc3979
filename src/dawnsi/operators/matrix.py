"""Any linear map, on the flattened signal."""

import base64
import functools
import io
import math
from abc import abstractmethod
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dawnsi.boundary import cacheable
from dawnsi.errors import InputError, format_shape
from dawnsi.fourier import Shape, spatial_shape
from dawnsi.hardware import move
from dawnsi.layout import as_array
from dawnsi.operators import probes
from dawnsi.operators.channelwise import Channelwise
from dawnsi.operators.space import Space
from dawnsi.operators.sparse import Sparse, apply_linear
from dawnsi.operators.system import System, probed_gram
from dawnsi.operators.validation import counts


class Flattened(Channelwise):
    """Maps each channel, flattened in C order, to a vector. `size` is the signal's shape."""

    gridded = False

    def __init__(self, rows: int, columns: int, size: Any) -> None:
        super().__init__()
        self.rows = rows
        self.columns = columns
        self.measured: Shape = (rows,)
        self.size: Shape | None = None
        if size is not None:
            self.size = self._checked(counts(size, "size", columns))

    @abstractmethod
    def times(self, vectors: Tensor, transposed: bool) -> Tensor:
        """The product with each column of `vectors`."""

    @property
    def ndim(self) -> int | None:
        return len(self.size) if self.size else None

    def measured_ndim(self, ndim: int | None) -> int:
        return len(self.measured)

    def signal_ndim(self, shape: Shape) -> int | None:
        """How many trailing axes, before any colour axis, hold as many values as it has columns."""
        if self.ndim:
            return self.ndim
        for spatial in (shape, shape[:-1]):
            for ndim in range(1, len(spatial) + 1):
                if math.prod(spatial[-ndim:]) == self.columns:
                    return ndim
        return 1

    def with_domain(self, shape: Shape, channels: int = 1) -> Self:
        twin = self.copy()
        twin.size = self._checked(shape)
        return twin

    def signal_shape(self, measurement_shape: Shape) -> Shape:
        if measurement_shape != self.measured:
            raise InputError(
                f"The measurement has {format_shape(measurement_shape)} values, but the operator "
                f"gives {format_shape(self.measured)}."
            )
        return self.size or (self.columns,)

    def forward(self, signal: Tensor) -> Tensor:
        self._checked(spatial_shape(signal))
        product = self.times(signal.reshape(-1, self.columns).T, transposed=False)
        return product.T.reshape(*signal.shape[:2], *self.measured)

    def adjoint(self, measurement: Tensor) -> Tensor:
        shape = self.signal_shape(spatial_shape(measurement))
        product = self.times(measurement.reshape(-1, self.rows).T, transposed=True)
        return product.T.reshape(*measurement.shape[:2], *shape)

    def system(self, shape: Shape, like: Tensor) -> System:
        spectrum = functools.partial(probed_gram, self, shape, like)
        return System(self, self.with_domain(shape).adjoint, shape, shape, spectrum)

    def _checked(self, shape: Shape) -> Shape:
        if math.prod(shape) != self.columns:
            raise InputError(
                f"The matrix has {self.columns} columns, but a signal of {format_shape(shape)} has "
                f"{math.prod(shape)} values. Check the matrix, and the axes (--axes)."
            )
        return shape


class Matrix(Flattened):
    """b = A x for a dense or a SciPy sparse matrix A, with each channel of x flattened in C order.

    Args:
        path: The matrix, (measured values, signal values).
        size: The signal's shape, if it is not a vector. Training takes it from the examples.
    """

    name = "matrix"

    @cacheable
    def __init__(self, path: Any = None, size: Any = None) -> None:
        matrix: Any = _unpacked(path) if isinstance(path, dict) and "npz" in path else path
        sparse = hasattr(matrix, "tocsr")
        matrix = matrix.tocsr() if sparse else as_array(matrix, "The matrix")
        if matrix.ndim != 2:
            raise InputError("A matrix has two axes. Give one, as in matrix:path=A.npy.")
        super().__init__(matrix.shape[0], matrix.shape[1], size)
        self._dense: Tensor | None = None
        if sparse:
            values = as_array(matrix.data, "The matrix").astype(float)
            self._arrays = {"values": values, "columns": matrix.indices, "starts": matrix.indptr}
            self._sparse = Sparse(**self._arrays, width=self.columns)
        else:
            self._arrays = {"dense": matrix}
            self._dense = torch.tensor(matrix.astype(np.result_type(matrix.dtype, np.float32)))
        self._cast: dict[tuple[torch.dtype, torch.device], Tensor] = {}

    def times(self, vectors: Tensor, transposed: bool) -> Tensor:
        if self._dense is None:
            return (self._sparse.transpose if transposed else self._sparse).times(vectors)
        dense = self._cast_dense(vectors.dtype, vectors.device)
        return (dense.T if transposed else dense) @ vectors

    @cacheable
    def _cast_dense(self, dtype: torch.dtype, device: torch.device) -> Tensor:
        assert self._dense is not None
        if (dtype, device) not in self._cast:
            self._cast = {(dtype, device): move(self._dense, device, dtype)}
        return self._cast[dtype, device]

    def settings(self) -> dict[str, Any]:
        packed = io.BytesIO()
        np.savez_compressed(packed, width=self.columns, **self._arrays)
        return {"path": {"npz": base64.b64encode(packed.getvalue()).decode()}, "size": self.size}

    def objection(self, other: Any) -> str:
        if isinstance(other, Flattened) and (other.rows, other.columns) == (
            self.rows,
            self.columns,
        ):
            probe = torch.linspace(1, 50, self.columns).sin()[:, None]
            theirs = other.times(probe, transposed=False)
            ours = self.times(probe, transposed=False)
            if torch.allclose(theirs, ours, rtol=1e-4, atol=1e-6):
                return ""
        return f"this {other.spec()} differs"

    def spec(self) -> str:
        size = f",size={'x'.join(map(str, self.size))}" if self.size else ""
        return f"matrix:path=<{self.rows}×{self.columns} values>{size}"


def _unpacked(settings: dict[str, str]) -> Any:
    from scipy.sparse import csr_array

    with np.load(io.BytesIO(base64.b64decode(settings["npz"]))) as arrays:
        if "dense" in arrays:
            return arrays["dense"]
        starts = arrays["starts"]
        shape = (len(starts) - 1, int(arrays["width"]))
        matrix = csr_array((arrays["values"], arrays["columns"], starts), shape)
    matrix.check_format()
    return matrix


class LinearOperator(Flattened):
    """A linear operator of SciPy or PyLops. It runs on the CPU, in NumPy.

    Args:
        operator: A real operator, with `shape`, `dtype`, `matvec` and `rmatvec`.
        size: The signal's shape, if it is not a vector. PyLops' `dims` is the default.
    """

    name = "python"

    def __init__(self, operator: Any, size: Any = None) -> None:
        dims = getattr(operator, "dims", ())
        rows, columns = map(int, operator.shape)
        if size is None and len(dims) > 1:
            size = dims
        super().__init__(rows, columns, size)
        if np.dtype(operator.dtype).kind == "c":
            raise InputError("The operator is complex. Stack its real and imaginary parts.")
        self._operator = operator
        self.measured = tuple(map(int, getattr(operator, "dimsd", (rows,))))
        probe = np.linspace(1, 50, columns)
        try:
            response = operator.matvec(np.sin(probe))
            operator.rmatvec(response)
        except NotImplementedError:
            raise InputError("The operator needs its adjoint, rmatvec.") from None
        self._fingerprint = probes.fingerprint(torch.tensor(response))

    @property
    def external(self) -> bool:
        return True

    @property
    def label(self) -> str:
        return type(self._operator).__name__

    def fingerprint(self, domain: Space) -> list[float]:
        return self._fingerprint

    def times(self, vectors: Tensor, transposed: bool) -> Tensor:
        def on_tensors(product: Any) -> Any:
            return lambda x: x.new_tensor(np.asarray(product(x.detach().cpu().double().numpy())))

        forward = on_tensors(self._operator.matmat)
        adjoint = on_tensors(self._operator.rmatmat)
        if transposed:
            return apply_linear(vectors, adjoint, forward)
        return apply_linear(vectors, forward, adjoint)

    def settings(self) -> dict[str, Any]:
        return {"size": self.size}
