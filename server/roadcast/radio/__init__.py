"""The sidelink model. Like `roadcast.protocol`, it has no I/O and no clock."""

from roadcast.radio.blocks import BLOCK_OVERHEAD_BYTES, BlockError, TransportBlock, cut_blocks
from roadcast.radio.group import Group
from roadcast.radio.link import Link
from roadcast.radio.menu import Menu
from roadcast.radio.plan import Backlog, Conditions, TransmissionPlan
from roadcast.radio.policy import POLICIES, Policy
from roadcast.radio.reassembly import Reassembler, WholeLayers
from roadcast.radio.scenario import SCENARIOS, Scenario, Trace
from roadcast.radio.transmitter import Transmission, Transmitter

__all__ = [
    "BLOCK_OVERHEAD_BYTES",
    "POLICIES",
    "SCENARIOS",
    "Backlog",
    "BlockError",
    "Conditions",
    "Group",
    "Link",
    "Menu",
    "Policy",
    "Reassembler",
    "Scenario",
    "Trace",
    "Transmission",
    "TransmissionPlan",
    "Transmitter",
    "TransportBlock",
    "WholeLayers",
    "cut_blocks",
]
