"""The count of what a command did not use, and why."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pointurrl.io.text import printable


@dataclass
class PassedOver:
    """Files and points that took no part in a result. Its text is the line that ends each command."""

    files: dict[Path, str] = field(default_factory=dict)
    """The reason for each file or folder, in words that follow "3 files" """
    points: Counter[str] = field(default_factory=Counter)
    """How many points, for each reason"""

    def count_points(self, counts: Mapping[str, int]) -> None:
        self.points += Counter(counts)

    def __str__(self) -> str:
        counts = [(count, "file", reason) for reason, count in Counter(self.files.values()).most_common()]
        counts += [(count, "point", reason) for reason, count in self.points.most_common()]
        parts = [f"{count:,} {noun}{'s' * (count != 1)} {reason}" for count, noun, reason in counts]
        return printable(f"Passed over: {'; '.join(parts) or 'nothing'}.")
