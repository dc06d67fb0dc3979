"""Sparse matrices that multiply fast, with gradients, on every device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


class Sparse:
    """A matrix in CSR form: row i has `values` in `columns`, from `starts[i]` on."""

    def __init__(
        self, values: np.ndarray, columns: np.ndarray, starts: np.ndarray, width: int
    ) -> None:
        self._parts = (values, columns, starts)
        self.shape = (len(starts) - 1, width)
        self._stored: dict[tuple[torch.dtype, torch.device], list[Tensor]] = {}
        self._transpose: Sparse | None = None

    @classmethod
    def of_taps(cls, rows: Tensor, columns: Tensor, weights: Tensor, grid: tuple[int, int]) -> Any:
        """Separable interpolation on a flattened `grid`, one matrix row a point.

        `rows` and `columns` are (points, taps), and `weights` holds theirs: (2, points, taps).
        """
        places = (rows.int() * grid[1])[:, :, None] + columns.int()[:, None, :]
        values = weights[0].float()[:, :, None] * weights[1].float()[:, None, :]
        starts = np.arange(0, places.numel() + 1, places[0].numel(), dtype=np.int32)
        return cls(values.flatten().numpy(), places.flatten().numpy(), starts, grid[0] * grid[1])

    @property
    def transpose(self) -> "Sparse":
        if self._transpose is None:
            from scipy.sparse import csr_array

            other = csr_array(self._parts, self.shape).tocsc()
            self._transpose = Sparse(other.data, other.indices, other.indptr, self.shape[0])
        return self._transpose

    def times(self, vectors: Tensor) -> Tensor:
        """(columns, B) → (rows, B), real or complex."""
        if vectors.is_complex():
            product = self.times(torch.view_as_real(vectors).flatten(1))
            return torch.view_as_complex(product.unflatten(1, (-1, 2)))
        return _Linear.apply(vectors, self._product, lambda x: self.transpose._product(x))

    def _product(self, vectors: Tensor) -> Tensor:
        """An embedding bag is a sparse product that every device has."""
        key = (vectors.dtype, vectors.device)
        if key not in self._stored:
            values, columns, starts = map(torch.from_numpy, self._parts)
            parts = (values.to(vectors.dtype), columns, starts)
            self._stored = {key: [x.to(vectors.device) for x in parts]}
        values, columns, starts = self._stored[key]
        return embedding_bag(
            columns,
            vectors.contiguous(),
            starts,
            mode="sum",
            per_sample_weights=values,
            include_last_offset=True,
        )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, function: Any, transpose: Any) -> Tensor:
        ctx.maps = (transpose, function)
        return function(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Linear.apply(gradient, *ctx.maps), None, None


apply_linear = _Linear.apply
"""`apply_linear(x, function, transpose)` is `function(x)`, with the transpose as its gradient."""
