"""The rows. ROWS is the manual's table, in its order; SWEEP is for --sweep."""

from bench.groups import guest, local, memif, network, regions, scale, wide

ROWS = network.ROWS + local.ROWS + memif.ROWS + scale.ROWS + guest.ROWS
SWEEP = wide.SWEEP + regions.SWEEP + scale.SWEEP + guest.SWEEP
