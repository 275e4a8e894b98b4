"""Python imports this at start-up under tests/npu_sim/run, whatever the command."""

import npu_sim

npu_sim.announce_launches()
