"""How to route."""

from dataclasses import dataclass

from traffic.errors import InputError, unknown_name

POLICIES = ("optimal", "pxn", "receiver", "two-phase", "direct")
MAX_QUEUE_PAIRS = 128


@dataclass(frozen=True, kw_only=True)
class RouteOptions:
    policy: str = "optimal"
    gap: float = 1e-3  # a solve may stop once time <= lower bound x (1 + gap)
    queue_pairs: int = 0  # 0 sprays ideally over uplinks; more hashes that many flows a pair (ECMP)
    seed: int = 0
    time_limit_s: float = 120.0  # CPU time of one solve

    def __post_init__(self) -> None:
        if self.policy not in POLICIES:
            raise unknown_name("policy", self.policy, POLICIES)
        if not 0 <= self.gap <= 1:
            raise InputError(f"gap is {self.gap}, but it is a fraction from 0 to 1. Try 0.01 for 1%.")
        if not 0 <= self.queue_pairs <= MAX_QUEUE_PAIRS:
            raise InputError(
                f"queue_pairs is {self.queue_pairs}, but it must be 0 (spraying) to {MAX_QUEUE_PAIRS}. Try 4."
            )
        if not 0 <= self.seed < 2**32:
            raise InputError(f"seed is {self.seed}, but it must be from 0 to {2**32 - 1:,}. Try 1.")
        if not self.time_limit_s > 0:
            raise InputError(f"time_limit is {self.time_limit_s}, but it must be above 0 seconds. Try 120.")
