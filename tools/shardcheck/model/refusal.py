"""What MindSpore said when it refused."""

from __future__ import annotations

from dataclasses import dataclass

from shardcheck.model.findings import Location


@dataclass(frozen=True)
class Refusal:
    """`headline` is from the exception, `reasons` from the C++ log, in the order logged."""

    rank: int
    headline: str
    reasons: tuple[str, ...]
    location: Location | None
    site: tuple[tuple[int, int], ...]
    internal: bool

    @property
    def by_the_rule(self) -> bool:
        """The operator's sharding rule said no, so it would in any other net too."""
        return self.headline.endswith(" init failed")
