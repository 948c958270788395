"""The multicast link as pure code: no I/O and no clock, so the services and the simulator share it."""

from roadcast.radio.blocks import BLOCK_OVERHEAD_BYTES, Block, BlockError, cut_blocks
from roadcast.radio.group import Group, ReportBook
from roadcast.radio.link import Link
from roadcast.radio.menu import Menu
from roadcast.radio.pace import Pace, PaceEstimator, decode_step
from roadcast.radio.plan import Backlog, Conditions, Plan
from roadcast.radio.policy import POLICIES, Policy
from roadcast.radio.reassembly import Held, Reassembler
from roadcast.radio.references import Reference, References
from roadcast.radio.scenario import SCENARIOS, Scenario, Trace
from roadcast.radio.transmitter import Transmission, Transmitter

__all__ = [
    "BLOCK_OVERHEAD_BYTES",
    "POLICIES",
    "SCENARIOS",
    "Backlog",
    "Block",
    "BlockError",
    "Conditions",
    "Group",
    "Held",
    "Link",
    "Menu",
    "Pace",
    "PaceEstimator",
    "Plan",
    "Policy",
    "Reassembler",
    "Reference",
    "References",
    "ReportBook",
    "Scenario",
    "Trace",
    "Transmission",
    "Transmitter",
    "cut_blocks",
    "decode_step",
]
