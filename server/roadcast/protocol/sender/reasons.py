"""Why a frame has its depth, in one word and in a sentence."""

from roadcast.protocol.sender.planning import Dispatch, FrameDemand
from roadcast.protocol.timing import is_expired
from roadcast.radio import Menu
from roadcast.v1 import sender_pb2

BOUNDS = {
    "requested": "the depth was asked for",
    "expired": "it was past its deadline when it came",
    "no_report": "no receiver has reported an SINR",
    "at_risk": "nothing smaller can be sent",
    "cut": "the link has no room for a whole first layer",
    "max_bytes": "bounded by max_bytes",
    "max_kbps": "bounded by max_kbps",
    "deepest": "the codec has no more layers",
    "processing": "bounded by the processors",
    "link": "bounded by the link",
}
"""By reason code."""

_AT_RISK = 0.9
"""On a real network, whose chances are seldom as high as the target."""


def reason_code(
    demand: FrameDemand,
    menu: Menu,
    sent: Dispatch,
    encoded_depth: int,
    bound: str,
    afforded_depth: float,
    *,
    emulated: bool,
) -> str:
    """`bound` is the code of the limit on bytes that stopped the encoder, if one did."""
    if bound in ("max_bytes", "max_kbps") and sent.sent_depth == encoded_depth:
        return bound
    if demand.policy.depth is not None:
        return "requested"
    if is_expired(demand.announcement):
        return "expired"
    if bound == "link" and encoded_depth == 1 and sent.depth:
        return "cut"
    if emulated and not demand.group.names:
        return "no_report"
    if sent.depth == menu.depths[-1] and not bound:
        return "deepest"
    if bound == "processing" or (not bound and sent.depth >= afforded_depth):
        return "processing"
    wanted = demand.policy.target if emulated and demand.policy.name == "reliable" else _AT_RISK
    if not menu.option(sent.depth or encoded_depth) and sent.chance < wanted:
        return "at_risk"
    return "link"


def explain(receipt: sender_pb2.Receipt, plan: str, *, wants_boxes: bool) -> str:
    parts = [plan, BOUNDS[receipt.reason_code]]
    if receipt.HasField("chance"):
        parts.append(f"a {int(100 * receipt.chance)}% chance of being in time")
    if receipt.boxes_planned:
        parts.append("time is kept for the boxes")
    elif wants_boxes:
        parts.append("planned for the picture, as not even depth 1 leaves time for the boxes")
    return "; ".join(parts)
