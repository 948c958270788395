"""The sender's part in one frame's way: wait, choose a reference, plan, encode, plan again and send."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from roadcast.codec.stream import read_stream
from roadcast.protocol.costs import CodingCosts, is_filled, timed_for
from roadcast.protocol.histories import Histories
from roadcast.protocol.limits import CAMERAS_KEPT
from roadcast.protocol.processing import ProcessingTime, ProcessingTimeEstimator
from roadcast.protocol.references import Reference
from roadcast.protocol.route import CodedFrame
from roadcast.protocol.sender import planner
from roadcast.protocol.sender.audience import Audience
from roadcast.protocol.sender.chances import ChanceCalibrator
from roadcast.protocol.sender.deliveries import DeliveryTracker, OpenFrame
from roadcast.protocol.sender.events import (
    Answered,
    Encode,
    PrepareReference,
    PublishRequest,
    SendDownlink,
    SenderEvent,
)
from roadcast.protocol.sender.planning import Carrier, Dispatch, EncodeOrder, FrameDemand
from roadcast.protocol.sender.reasons import explain, reason_code
from roadcast.protocol.sender.settings import Settings
from roadcast.protocol.sender.streams import ReferenceBuffer, StreamState
from roadcast.protocol.sender.subscribers import Subscriber, SubscriberRegistry
from roadcast.protocol.timing import is_expired
from roadcast.radio import Menu, Policy
from roadcast.v1 import link_pb2, sender_pb2

_LONE_INTERVAL_MS = 1000.0
"""A frame with no other before it is planned as if the next were this far off."""
_KEEPING_UP = 0.8
"""A receiver whose decoder is busy for more than this share of the time skips frames, so it is not presumed
to hold any."""
_IDLE_MS = 5000.0
"""Streams keep their histories while they run: if they took turns, none would ever be predicted."""
_CAMERAS_RENEWED = CAMERAS_KEPT // 8
"""A calibration is sent again, under a new id, once it is this many behind. The rest are for frames on their
way."""


@dataclass
class _Job:
    """A frame that is with an encoder."""

    request: PublishRequest
    stream: StreamState
    announcement: link_pb2.Announcement
    policy: Policy
    flows: int
    started_ms: float
    allowed_ms: float
    buffer: ReferenceBuffer | None = None
    reference: Reference | None = None
    disposable: bool = False
    welcome: bool = False
    detect_ms: ProcessingTime | None = None
    wants_boxes: bool = False
    order: EncodeOrder = EncodeOrder(0)  # noqa: RUF009
    ordered_ms: float = 0.0


@dataclass
class PipelineParts:
    """What the pipeline is given by the rest of the sender."""

    costs: CodingCosts
    carrier: Carrier
    registry: SubscriberRegistry
    tracker: DeliveryTracker
    calibrator: ChanceCalibrator
    emit: Callable[[SenderEvent], None]
    patience_ms: Callable[[Subscriber], float]
    listeners: Callable[[], list[Subscriber]]
    rng: np.random.Generator
    emulated: bool
    predict: bool
    encoders: int
    """How many frames, of different streams, may be encoded at once."""


class FramePipeline:
    """Each stream's newest frame waits for an encoder, and the streams take turns.

    A stream has one frame with an encoder at a time, as the next may be predicted from it.
    """

    def __init__(self, parts: PipelineParts, settings: Settings) -> None:
        self.settings = settings
        self.streams: dict[str, StreamState] = {}
        self.waiting: dict[str, PublishRequest] = {}
        self.buffers = Histories(ReferenceBuffer, _IDLE_MS)
        self.encode_times = {False: ProcessingTimeEstimator(), True: ProcessingTimeEstimator()}
        """For stills, and for predicted frames."""
        self._parts = parts
        self._jobs: dict[str, _Job] = {}
        self._cameras = 0

    @property
    def busy(self) -> bool:
        return bool(self._jobs or self.waiting)

    def put(self, request: PublishRequest, now_ms: float) -> None:
        if job := self._jobs.get(request.stream):
            job.stream.waits(now_ms)
        if displaced := self.waiting.get(request.stream):
            self._skip(displaced, "superseded", "a newer frame came before it was encoded", now_ms)
            self._parts.emit(Answered(displaced))
        self.waiting[request.stream] = request

    def start_waiting(self, now_ms: float) -> None:
        for name in [name for name in self.waiting if name not in self._jobs][
            : self._parts.encoders - len(self._jobs)
        ]:
            self._start(self.waiting.pop(name), now_ms)

    def encoded(self, request: PublishRequest, data: bytes, now_ms: float) -> None:
        """The second plan is for the kind that came out: a scene cut is a still, and slower to decode."""
        job, stream = self._jobs[request.stream], read_stream(data)
        announcement, predicted, depth = job.announcement, stream.header.predicted, stream.depth
        usual = self._parts.costs.menu(request.height, request.width, predicted)
        usual = timed_for(usual, predicted, job.order.max_bytes or math.inf)
        profiled_ms = usual.encode_ms[usual.option(depth)]
        self.encode_times[job.reference is not None].add(max(now_ms - job.ordered_ms, 0), profiled_ms)
        job.stream.sizes.learn(usual, predicted, depth, stream.layer_ends, job.order.max_bytes)
        if not predicted:
            announcement.reference_frame = announcement.reference_depth = 0
        announcement.sent_depth = depth

        audience = self._audience(request.stream, request.sinr_db, now_ms)
        demand = self._demand(job, audience, usual, now_ms)
        if fixed := job.policy.depth is not None:
            demand.policy = replace(job.policy, depth=depth)  # `max_bytes` may have stopped it sooner
        layer_ends = stream.layer_ends[0 if usual.layered else -1 :]
        coded = CodedFrame(announcement, data, layer_ends, fixed, stream.header.welcome)
        sent = self._parts.carrier.send(demand, usual.encoded(depth, stream.layer_ends), coded, now_ms)
        if isinstance(sent, EncodeOrder):
            self._encode(job, sent, now_ms)
            return
        bound = job.order.bound if is_filled(len(data), job.order.max_bytes) else ""
        code = reason_code(
            demand, usual, sent, depth, bound, job.order.afforded_depth, emulated=self._parts.emulated
        )
        self._fill_receipt(job, audience, sent, code, now_ms)
        self._open(job, audience, sent, now_ms)
        job.stream.size_bytes += sent.size_bytes
        del self._jobs[request.stream]
        self._parts.emit(Answered(request))
        if job.buffer:
            self._remember(job, job.buffer, audience, self._presumed(demand, sent), coded, now_ms)

    def failed(self, request: PublishRequest, error: Exception, now_ms: float) -> None:
        del self._jobs[request.stream]
        self._skip(request, "failed", str(error), now_ms)
        self._parts.emit(Answered(request, error))

    def answered(self, subscriber: Subscriber, ack: link_pb2.Ack, frame: OpenFrame, now_ms: float) -> None:
        name = frame.announcement.stream
        stream, buffer = self.streams.get(name), self.buffers.get(name)
        if stream and stream.camera and frame.announcement.camera.id == stream.camera.id:
            stream.lacking_camera.discard(subscriber)
        if buffer and buffer.answered(subscriber, ack, now_ms):
            self._prepare(name, buffer, self._audience(name, None, now_ms), now_ms)

    def _start(self, request: PublishRequest, now_ms: float) -> None:
        stream, parts = self.streams[request.stream], self._parts
        stream.begins_frame(request.received_ms)
        audience = self._audience(request.stream, request.sinr_db, now_ms)
        policy = self.settings.policy if request.depth is None else Policy("fixed", request.depth)
        announcement = self._announcement(request, stream, audience, now_ms)
        flows, allowed_ms = self.settings.draw_flows(parts.rng), stream.allow_ms(announcement)
        job = _Job(request, stream, announcement, policy, flows, now_ms, allowed_ms)
        self._jobs[request.stream] = job
        if request.predict and parts.predict:
            job.buffer = self.buffers.of(request.stream, request.height, request.width, now_ms)
        if job.buffer:
            selector = job.buffer.selector
            job.reference, job.welcome = selector.choose(audience.covered, audience.uncovered, now_ms)
            needed = None if job.welcome else job.reference
            job.disposable = selector.is_disposable(needed, audience.covered, now_ms)
            announcement.keep = True
        if job.reference:
            announcement.reference_frame, announcement.reference_depth = job.reference
        if stream.camera and (job.welcome or not job.reference) and parts.listeners():
            announcement.camera.CopyFrom(stream.camera)  # a listener has no other way to get it
        predicted = job.reference is not None
        menu = stream.sizes.applied(parts.costs.menu(request.height, request.width, predicted), predicted)
        demand = self._demand(job, audience, menu, now_ms)
        room = parts.carrier.room(demand, menu, now_ms)
        if policy.name == "reliable" and not is_expired(announcement) and (times := audience.detect_times()):
            in_time = (each for each in times if planner.has_time(demand, menu, room, each.factor, now_ms))
            demand.detect_ms = job.detect_ms = next(in_time, None)
            announcement.boxes_planned, job.wants_boxes = job.detect_ms is not None, True
        self._encode(job, planner.plan(demand, menu, room, now_ms), now_ms)

    def _encode(self, job: _Job, order: EncodeOrder, now_ms: float) -> None:
        job.order, job.ordered_ms = order, now_ms
        reference = job.buffer.stream_of(job.reference) if job.buffer and job.reference else None
        self._parts.emit(Encode(job.request, *order[:2], job.buffer, reference, job.disposable, job.welcome))

    def _prepare(self, stream: str, buffer: ReferenceBuffer, audience: Audience, now_ms: float) -> None:
        """Only with an encoder to spare."""
        if self.waiting or stream in self._jobs or len(self._jobs) >= self._parts.encoders:
            return
        if likely := buffer.selector.choose(audience.covered, audience.uncovered, now_ms).reference:
            self._parts.emit(PrepareReference(buffer, buffer.stream_of(likely)))

    def _audience(self, stream: str, sinr_db: float | None, now_ms: float) -> Audience:
        parts = self._parts
        everyone = parts.registry.audience(stream) + parts.listeners()
        return Audience(everyone, parts.carrier, sinr_db, now_ms, emulated=parts.emulated)

    def _announcement(
        self, request: PublishRequest, stream: StreamState, audience: Audience, now_ms: float
    ) -> link_pb2.Announcement:
        announcement = link_pb2.Announcement(
            frame=request.receipt.frame,
            stream=request.stream,
            received_ms=request.received_ms,
            deadline_ms=request.receipt.deadline_ms,
            width=request.width,
            height=request.height,
            age_ms=request.age_ms,
            captured_at_ns=request.captured_at_ns,
            metadata=request.metadata,
            pose=request.pose,
        )
        if request.calibration is None:
            return announcement
        if (
            stream.camera is None
            or stream.camera.calibration != request.calibration
            or self._cameras - stream.camera.id >= _CAMERAS_RENEWED
        ):
            self._cameras += 1
            camera = link_pb2.Camera(id=self._cameras, calibration=request.calibration)
            stream.set_camera(camera, audience.served, now_ms)
            downlink = link_pb2.Downlink(cameras=[camera]).SerializeToString()
            self._parts.emit(SendDownlink(self._parts.registry.audience(request.stream), downlink))
        assert stream.camera is not None
        announcement.camera_id = stream.camera.id
        if stream.must_repeat_camera(now_ms):
            announcement.camera.CopyFrom(stream.camera)
        return announcement

    def _demand(self, job: _Job, audience: Audience, menu: Menu, now_ms: float) -> FrameDemand:
        request, allowed_ms = job.request, job.allowed_ms
        hand_over_ms = self._parts.costs.hand_over_ms(request.height, request.width)
        deadline_ms = max(allowed_ms - hand_over_ms, allowed_ms / 2, 0.002)
        encode = self.encode_times[job.reference is not None].estimate
        hopeless_factor = (deadline_ms - encode.factor * menu.encode_ms[0]) / max(menu.decode_ms[0], 1e-3)
        live = [each for each in self.streams.values() if each is job.stream or each.is_live(now_ms)]
        frames_per_ms = sum(1 / each.interval_ms for each in live)
        return FrameDemand(
            request.receipt.frame,
            job.policy,
            request.received_ms,
            deadline_ms,
            audience.group,
            job.flows,
            encode,
            audience.decode_time(hopeless_factor),
            detect_ms=job.detect_ms,
            streams=len(live),
            interval_ms=1 / frames_per_ms if frames_per_ms else max(deadline_ms, _LONE_INTERVAL_MS),
            backlogged=job.stream.is_backlogged(now_ms),
            max_bytes=request.max_bytes,
            max_kbps=self.settings.max_kbps,
            audience=audience.served,
            uncovered=audience.uncovered_names,
            announcement=job.announcement,
            extra_bytes=len(request.metadata) + (request.pose.ByteSize() if request.pose else 0),
            encode_again_ms=encode.factor * menu.encode_ms.item(0),
        )

    def _fill_receipt(self, job: _Job, audience: Audience, sent: Dispatch, code: str, now_ms: float) -> None:
        receipt, request = job.request.receipt, job.request
        receipt.depth, receipt.sent_depth, receipt.size_bytes = sent.depth, sent.sent_depth, sent.size_bytes
        receipt.queue_ms, receipt.encode_ms = job.started_ms - request.received_ms, now_ms - job.started_ms
        receipt.expected_latency_ms, receipt.flows = sent.expected_latency_ms, job.flows
        receipt.receivers, receipt.reason_code = len(audience.everyone), code
        receipt.predicted = job.announcement.reference_depth > 0
        receipt.boxes_planned = job.announcement.boxes_planned
        if sent.group_sinr_db is not None:
            receipt.group_sinr_db = sent.group_sinr_db
        if audience.served:
            hopeless = is_expired(job.announcement) or not sent.depth
            receipt.chance = 0.0 if hopeless else self._parts.calibrator.corrected(sent.chance)
        receipt.reason = explain(receipt, sent.reason, wants_boxes=job.wants_boxes)

    def _open(self, job: _Job, audience: Audience, sent: Dispatch, now_ms: float) -> None:
        frame = self._track(job.request, audience, job.announcement, now_ms)
        job.announcement.sent_depth = sent.sent_depth
        frame.unannounced = {each for each in audience.served if not each.on_datagrams}
        frame.planned_chance = sent.chance if sent.depth and not is_expired(job.announcement) else None
        if unsent := set(sent.unsent):
            self._parts.tracker.drop(frame, [each for each in frame.waiting if each.name in unsent], "unsent")

    def _presumed(self, demand: FrameDemand, sent: Dispatch) -> dict[Subscriber, int]:
        decode_ms = self._parts.costs.menu(
            demand.announcement.height, demand.announcement.width, True
        ).decode_ms[0]
        most_factor = _KEEPING_UP * demand.interval_ms / max(decode_ms, 1e-3)
        keeping_up = (
            each for each in demand.audience if not each.decode or each.decode.factor <= most_factor
        )
        return {each: depth for each in keeping_up if (depth := sent.presumed.get(each.name))}

    def _remember(
        self,
        job: _Job,
        buffer: ReferenceBuffer,
        audience: Audience,
        presumed: dict[Subscriber, int],
        coded: CodedFrame,
        now_ms: float,
    ) -> None:
        """Even a frame that was not sent: it took a place in the encoder's history."""
        frame = coded.announcement.frame
        reference = job.reference if job.request.receipt.predicted and not coded.welcome else None
        buffer.selector.sent(
            frame, reference, audience.covered, job.started_ms, disposable=job.disposable, presumed=presumed
        )
        awaited = [each for each in audience.covered if each not in presumed]
        buffer.keep(frame, coded.data, coded.layer_ends, awaited)
        if presumed and not awaited:
            self._prepare(job.request.stream, buffer, audience, now_ms)

    def _skip(self, request: PublishRequest, cause: str, reason: str, now_ms: float) -> None:
        """A frame that is never sent is a miss for all who would have had it."""
        receipt, audience = request.receipt, self._audience(request.stream, request.sinr_db, now_ms)
        receipt.reason_code, receipt.reason, receipt.receivers = cause, reason, len(audience.everyone)
        frame = self._track(request, audience, link_pb2.Announcement(), now_ms)
        self._parts.tracker.drop(frame, frame.waiting, cause)

    def _track(
        self, request: PublishRequest, audience: Audience, announcement: link_pb2.Announcement, now_ms: float
    ) -> OpenFrame:
        patience_ms = max(map(self._parts.patience_ms, audience.everyone), default=0.0)
        uncovered = {
            *audience.uncovered_names,
            *(each.name for each in audience.everyone if each.lacks_model),
        }
        expires_ms = request.received_ms + request.receipt.deadline_ms + patience_ms
        frame = OpenFrame(sender_pb2.Outcome(receipt=request.receipt), announcement, expires_ms, uncovered)
        self._parts.tracker.open(frame, audience.everyone, now_ms)
        return frame
