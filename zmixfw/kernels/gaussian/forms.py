"""Covariances as volume × shape × orientation, Σ_j = λ_j D_j A_j D_j' (Celeux and Govaert, 1995)."""

from typing import NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.domains import PositiveDefinite

ALTERNATIONS = 4  # in one update. The next goes on from there


class Form(NamedTuple):
    """Each of the three is "E" if the kernels share it, "V" if it varies, or "I" for spheres or the axes."""

    volume: str
    shape: str
    orientation: str

    @property
    def is_free(self) -> bool:
        return "E" not in self

    @property
    def is_pooled(self) -> bool:
        return "V" not in self

    def describe(self) -> str:
        kind = "spherical" if self.shape == "I" else "diagonal" if self.orientation == "I" else "full"
        if self.is_pooled:
            return f"one {kind} covariance"
        shared = [name for name, letter in self._asdict().items() if letter == "E"]
        return f"{kind} covariances" + (f" of equal {' and '.join(shared)}" if shared else "")

    def n_parameters(self, n_kernels: int, d: int) -> int:
        sizes = min(d, 1), max(d - 1, 0), d * (d - 1) // 2
        return sum(
            size * {"I": 0, "E": 1, "V": n_kernels}[letter] for size, letter in zip(sizes, self, strict=True)
        )

    def fitted(self, scatter: Array, counts: Array, old: Array, rounds: int = ALTERNATIONS) -> Array:
        """Spreads of this form that suit sums of squares, (M, d) or (M, d, d), no worse than `old` do.

        The free and the pooled forms have closed forms of their own.
        """
        if self.orientation == "I":
            return self._scaled(scatter, counts, np.exp(np.log(old).mean(axis=1)), rounds)
        if self.shape == self.orientation:
            return self._proportional(scatter, counts, _volumes(old), rounds)
        if self.orientation == "V":
            lengths, axes = np.linalg.eigh(scatter)
            return _composed(axes, self._scaled(lengths.clip(0), counts, _volumes(old), rounds))
        return _composed(*self._with_common_axes(scatter, counts, old, rounds))

    def _best_volumes(self, traces: Array, counts: Array) -> Array:
        """From each kernel's mean sum of squares, in units of its shape."""
        pooled = np.full(len(counts), traces.sum() / counts.sum())
        return pooled if self.volume == "E" else np.asarray(traces / counts)

    def _scaled(self, squares: Array, counts: Array, volumes: Array, rounds: int) -> Array:
        """The variances (M, d) along given axes."""
        for _ in range(rounds if self[:2] == ("V", "E") else 1):
            shapes = squares if self.shape == "V" else (squares / volumes[:, None]).sum(axis=0, keepdims=True)
            shapes = shapes / np.exp(np.log(shapes).mean(axis=1, keepdims=True))
            volumes = self._best_volumes((squares / shapes).mean(axis=1), counts)
        return np.asarray(volumes[:, None] * shapes)

    def _proportional(self, scatter: Array, counts: Array, volumes: Array, rounds: int) -> Array:
        """Where shape and orientation go together, no axes are needed."""
        if self.shape == "V":
            kernel_volumes = _volumes(scatter)
            return np.asarray(
                scatter * (self._best_volumes(kernel_volumes, counts) / kernel_volumes)[:, None, None]
            )
        flat = scatter.reshape(len(scatter), -1)
        for _ in range(rounds):
            common = (1 / volumes @ flat).reshape(scatter.shape[1:])
            volumes = flat @ np.linalg.inv(common).ravel() / len(common) / counts
        return np.asarray(volumes[:, None, None] * common)

    def _with_common_axes(
        self, scatter: Array, counts: Array, old: Array, rounds: int
    ) -> tuple[Array, Array]:
        def at(axes: Array) -> tuple[float, Array, Array, Array]:
            turned = axes.T @ scatter @ axes
            variances = self._scaled(turned.diagonal(0, 1, 2), counts, counts, 1)
            return counts @ np.log(variances).sum(axis=1), axes, turned, variances

        starts = np.linalg.eigh([_blend(old / _volumes(old)[:, None, None]), scatter.sum(axis=0)])[1]
        loss, axes, turned, variances = min(map(at, starts), key=lambda fit: fit[0])
        identity = np.eye(len(axes))
        for _ in range(rounds):
            # Each pair of axes turns by the angle that is best for it alone, or by less if pairs conflict.
            gaps, squares = 1 / variances[:, :, None] - 1 / variances[:, None], turned.diagonal(0, 1, 2)
            bends = (gaps * (squares[:, None] - squares[:, :, None])).sum(axis=0)
            angles = np.arctan2(2 * (gaps * turned).sum(axis=0), abs(bends)) / 2
            for share in (0.5, 0.2, 0.05, 0.01):
                trial = at(axes @ np.linalg.solve(identity - share * angles, identity + share * angles))
                if trial[0] < loss:
                    break
            else:
                break
            gain, (loss, axes, turned, variances) = loss - trial[0], trial
            if gain < 1e-11 * counts.sum():
                break
        return axes, variances


def _volumes(matrices: Array) -> Array:
    volumes: Array = np.exp(np.linalg.slogdet(matrices)[1] / matrices.shape[1])
    return volumes


def _composed(axes: Array, lengths: Array) -> Array:
    matrices: Array = (axes * lengths[:, None]) @ axes.mT
    return np.asarray((matrices + matrices.mT) / 2)


def _blend(matrices: Array) -> Array:
    """If they share their axes, so does this. Uneven weights keep its eigenvalues apart."""
    weights = np.log(np.arange(len(matrices)) + np.pi)
    return np.asarray(np.einsum("m,mpq->pq", weights / weights.sum(), matrices))


@attrs.frozen(kw_only=True, eq=False)
class OfForm(PositiveDefinite):
    """Covariances (M, d, d) of one form. Those of the `constant` columns are the squares of their units.

    The coordinates are entries of the matrices' logarithms. Some are redundant, which keeps the map smooth.
    """

    form: Form
    constant: tuple[int, ...] = ()

    @property
    def is_shared(self) -> bool:
        return not self.form.is_free

    def _columns(self, d: int) -> tuple[Array, Array]:
        """The columns that vary, and their scales, in a form that is blind to those."""
        columns, is_blind = (
            np.delete(np.arange(d), self.constant),
            self.form.shape == self.form.orientation != "I",
        )
        return columns, (self.unit * np.ones(d))[columns] if is_blind else np.ones(len(columns))

    def _pieces(self, values: Array) -> list[tuple[Array, bool]]:
        """Blocks (M, any) of coordinates, and whether each is tied."""
        (columns, scales), (volume, shape, orientation) = self._columns(values.shape[1]), self.form
        if not len(columns):
            return [(np.empty((len(values), 0)), False)]
        matrices = values[:, columns[:, None], columns] / scales / scales[:, None]
        lengths, axes = (matrices.diagonal(0, 1, 2), None) if orientation == "I" else np.linalg.eigh(matrices)
        logs = np.log(lengths.clip(1e-300))
        logs -= (volumes := logs.mean(axis=1, keepdims=True))
        if axes is None:
            return [(volumes, volume == "E"), (logs[:, : 0 if shape == "I" else None], shape == "E")]
        whole, lower = _composed(axes, logs), np.tri(len(columns), dtype=bool)
        shared = logs
        if shape == "V" and orientation == "E":  # a matrix with the common axes, and well-parted eigenvalues
            ranks = np.tile(np.arange(len(columns)), (len(values), 1))
            shared = _composed(np.linalg.eigh(_blend(whole))[1], ranks)[:, lower]
        pieces = [(volumes, volume == "E"), (whole[:, lower], shape == orientation == "E"), (shared, True)]
        return pieces[: 2 + (shape != orientation)]

    def to_free(self, values: Array) -> Array:
        return np.hstack([piece for piece, _ in self._pieces(values)])

    def ties(self, values: Array, width: int) -> Array:
        return np.hstack([np.full(piece.shape[1], is_tied) for piece, is_tied in self._pieces(values[:1])])

    def from_free(self, free: Array, shape: tuple[int, ...]) -> Array:
        (columns, scales), form = self._columns(shape[1]), self.form
        d, values = len(columns), np.tile(np.diag(np.ones(shape[1]) * self.unit**2), (len(free), 1, 1))
        if not d or not np.isfinite(free).all():
            return np.asarray(values * (np.nan if d else 1))
        size, axes = d * (d + 1) // 2, np.eye(d)
        if form.orientation == "I":
            logs = np.zeros((len(free), d)) if form.shape == "I" else free[:, 1:]
        elif form.shape == "V" and form.orientation == "E":
            axes = np.linalg.eigh(_symmetric(free[:, 1 + size :], d))[1]
            logs = (axes.mT @ _symmetric(free[:, 1 : 1 + size], d) @ axes).diagonal(0, 1, 2)
        else:
            logs, axes = np.linalg.eigh(_symmetric(free[:, 1 : 1 + size], d))
            logs = logs if form.shape == form.orientation else free[:, 1 + size :]
        lengths = np.exp(logs - logs.mean(axis=1, keepdims=True) + free[:, :1])
        values[:, columns[:, None], columns] = _composed(axes, lengths) * scales * scales[:, None]
        return values


def _symmetric(entries: Array, d: int) -> Array:
    matrices, lower = np.zeros((len(entries), d, d)), np.tri(d, dtype=bool)
    matrices[:, lower] = matrices.mT[:, lower] = entries
    return matrices
