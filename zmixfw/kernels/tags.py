"""What a family of kernels can do, as one value."""

from collections.abc import Sequence
from typing import NamedTuple


class Tags(NamedTuple):
    """A family declares any of these by an attribute of the same name. `Kernel.tags` gathers them.

    Attributes:
        allows_missing: `init`, `log_density` and `statistics` take NaN as a missing cell.
        allows_categories: It models the codes of text columns itself.
        update_is_safe: `update` never lowers Q. If not, each update is checked on the rows, and shortened.
        is_background: A kernel has no place of its own. In a pool, it starts from a share of all rows.
        changes_units: The parameters describe transformed columns.
        fewest_kernels: The least M that it takes.

    Example:
        >>> Tags.joined([Tags(allows_missing=True), Tags()]).allows_missing
        False
    """

    allows_missing: bool = False
    allows_categories: bool = False
    update_is_safe: bool = True
    is_background: bool = False
    changes_units: bool = False
    fewest_kernels: int = 1

    @classmethod
    def joined(cls, parts: Sequence["Tags"]) -> "Tags":
        """The tags of a family that is made of others."""
        return cls(
            allows_missing=all(tags.allows_missing for tags in parts),
            allows_categories=all(tags.allows_categories for tags in parts),
            update_is_safe=all(tags.update_is_safe for tags in parts),
            is_background=all(tags.is_background for tags in parts),
            changes_units=any(tags.changes_units for tags in parts),
            fewest_kernels=max((tags.fewest_kernels for tags in parts), default=1),
        )

    def overridden_by(self, family: object) -> "Tags":
        """These tags, except for those that `family` declares."""
        return self._replace(
            **{name: getattr(family, name) for name in self._fields if hasattr(family, name)}
        )
