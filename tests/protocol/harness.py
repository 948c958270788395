"""Short ways to set up and score a run on the simulated clock."""

from roadcast.bench.simulated.nodes import ReceiverNode, SenderNode
from roadcast.bench.simulated.world import World


def pair(link=None, settings=None, sinr=None, *, seed=0, down=None, up=None, datagrams=False, **options):
    """One sender and one subscribed receiver."""
    world = World(seed)
    sender, receiver = (
        SenderNode(world, link, settings, datagrams=datagrams),
        ReceiverNode(world, sinr=sinr, **options),
    )
    receiver.join(sender, down, up)
    world.run(1000)
    return sender, receiver


def on_time(pictures, receipts):
    frames = {each.frame for each in receipts}
    return sum(each.on_time and each.frame in frames for each in pictures) / len(frames)
