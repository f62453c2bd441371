"""What a model remembers of how its table was read."""

from typing import Any

import attrs


@attrs.frozen
class Memory:
    """Older models hold only `roles` and `missing`, and those from Python nothing, hence the defaults."""

    roles: dict[str, str] = attrs.Factory(dict)
    missing: list[str] = attrs.Factory(list)
    missing_numbers: list[float] = attrs.Factory(list)  # so that -999 also marks -999.0
    format: str | None = None  # "parquet", "xlsx", or the delimiter of text
    header: bool | None = None
    decimal: str | None = None  # None if no number showed a mark
    grouped: bool = False  # whether the other mark was known to group thousands
    # The rest are options as the user gave them.
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip_rows: int | None = None

    @property
    def knows_the_file(self) -> bool:
        """Whether it says how its table was written. Older models and those from Python do not."""
        return self.format is not None

    def to_plain(self) -> dict[str, Any]:
        return attrs.asdict(self)

    @classmethod
    def from_plain(cls, plain: dict[str, Any] | None) -> "Memory":
        if unknown := sorted(set(plain or {}) - set(attrs.fields_dict(cls))):
            raise ValueError(f"The model's table was read with {unknown}, which needs a newer zmixfw.")
        return cls(**plain or {})
