"""Whether the two cores share an L3 cache, which for virtual cores can change at any time."""

from bench.candidates import measure_cache_line_latency

SHARED, SEPARATE, MIXED = "shared", "separate", "mixed"

# On AMD EPYC, a round trip takes up to 150 ns within one L3, and 350 ns or more between two.
MAX_SHARED_ROUND_TRIP_SECONDS = 250e-9
PROBE_SECONDS = 0.003


def probe_placement() -> str:
    round_trip = 2 * measure_cache_line_latency(PROBE_SECONDS)
    return SHARED if round_trip <= MAX_SHARED_ROUND_TRIP_SECONDS else SEPARATE
