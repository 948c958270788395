"""The sender's part in one frame's way: wait, choose a reference, plan, encode, plan again and send."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from roadcast.codec.stream import read_stream
from roadcast.protocol.costs import CodingCosts, is_filled
from roadcast.protocol.histories import Histories
from roadcast.protocol.references import Reference
from roadcast.protocol.route import CodedFrame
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
from roadcast.protocol.timing import is_expired, time_allowed_ms
from roadcast.radio import Group, Menu, Policy, ProcessingTime, ProcessingTimeEstimator
from roadcast.radio.budget import ASSUMED_SINR_DB
from roadcast.v1 import link_pb2, sender_pb2

_KEEPING_UP = 0.8
"""A receiver whose decoder is busy for more than this share of the time skips frames, so it is not presumed
to hold any."""


@dataclass
class _Job:
    """The frame that is with the encoder."""

    request: PublishRequest
    stream: StreamState
    announcement: link_pb2.Announcement
    policy: Policy
    flows: int
    started_ms: float
    buffer: ReferenceBuffer | None = None
    reference: Reference | None = None
    disposable: bool = False
    detect_ms: ProcessingTime | None = None
    lacks_time_for_boxes: bool = False
    order: EncodeOrder = EncodeOrder(0)  # noqa: RUF009
    ordered_ms: float = 0.0


@dataclass
class PipelineParts:
    """What the pipeline shares with the rest of the sender."""

    costs: CodingCosts
    carrier: Carrier
    registry: SubscriberRegistry
    tracker: DeliveryTracker
    calibrator: ChanceCalibrator
    emit: Callable[[SenderEvent], None]
    patience_ms: Callable[[Subscriber], float]


class FramePipeline:
    """One frame is encoded at a time. Each stream's newest frame waits, and the streams take turns."""

    def __init__(
        self,
        parts: PipelineParts,
        settings: Settings,
        rng: np.random.Generator,
        *,
        emulated: bool,
        predict: bool,
    ) -> None:
        self.settings = settings
        self.streams: dict[str, StreamState] = {}
        self.waiting: dict[str, PublishRequest] = {}
        self.buffers = Histories(ReferenceBuffer)
        self.encode_times = {False: ProcessingTimeEstimator(), True: ProcessingTimeEstimator()}
        """For stills, and for predicted frames."""
        self._parts, self._rng, self._emulated, self._predict = parts, rng, emulated, predict
        self._job: _Job | None = None
        self._cameras = 0

    @property
    def busy(self) -> bool:
        return self._job is not None

    def put(self, request: PublishRequest, now_ms: float) -> None:
        if self._job and self._job.request.stream == request.stream:
            self._job.stream.waits(now_ms)
        if displaced := self.waiting.get(request.stream):
            self._skip(displaced, "superseded", "a newer frame came before it was encoded", now_ms)
            self._parts.emit(Answered(displaced))
        self.waiting[request.stream] = request

    def start_next(self, now_ms: float) -> None:
        if self._job or not self.waiting:
            return
        request = self.waiting.pop(next(iter(self.waiting)))
        stream, costs = self.streams[request.stream], self._parts.costs
        stream.begins_frame(request.received_ms)
        policy = self.settings.policy if request.depth is None else Policy("fixed", request.depth)
        announcement = self._announcement(request, stream, now_ms)
        job = self._job = _Job(
            request, stream, announcement, policy, self.settings.draw_flows(self._rng), now_ms
        )
        if request.predict and self._predict:
            job.buffer = self.buffers.of(request.stream, request.height, request.width, now_ms)
        if job.buffer:
            covered, uncovered = self._split(request, now_ms)
            job.reference = job.buffer.selector.choose(covered, uncovered, now_ms)
            job.disposable = job.buffer.selector.is_disposable(job.reference, covered, now_ms)
            announcement.keep = True
        if job.reference:
            announcement.reference_frame, announcement.reference_depth = job.reference
        predicted = job.reference is not None
        menu = stream.sizes.applied(costs.menu(request.height, request.width, predicted), predicted)
        demand = self._demand(job, menu, now_ms)
        self._plan_for_boxes(job, demand, menu, now_ms)
        self._encode(job, self._parts.carrier.order(demand, menu, now_ms), now_ms)

    def encoded(self, data: bytes, now_ms: float) -> None:
        """The second plan is for the kind that came out: a scene cut is a still, and slower to decode."""
        job = self._job
        assert job is not None
        request, stream, announcement = job.request, read_stream(data), job.announcement
        predicted, depth = stream.header.predicted, stream.depth
        usual = self._parts.costs.menu(request.height, request.width, predicted)
        profiled_ms = usual.encode_ms[usual.option(depth)]
        self.encode_times[job.reference is not None].add(max(now_ms - job.ordered_ms, 0), profiled_ms)
        job.stream.sizes.learn(usual, predicted, depth, stream.layer_ends, job.order.max_bytes)
        if not predicted:
            announcement.reference_frame = announcement.reference_depth = 0
        announcement.sent_depth = depth

        demand, menu = self._demand(job, usual, now_ms), usual.encoded(depth, stream.layer_ends)
        if fixed := job.policy.depth is not None:
            demand.policy = replace(job.policy, depth=depth)  # `max_bytes` may have stopped it sooner
        ends = stream.layer_ends if usual.layered else stream.layer_ends[-1:]
        result = self._parts.carrier.send(demand, menu, CodedFrame(announcement, data, ends, fixed), now_ms)
        if isinstance(result, EncodeOrder):
            self._encode(job, result, now_ms)
            return
        bound = (
            job.order.bound if is_filled(len(data), job.order.max_bytes) or job.order.bound == "cut" else ""
        )
        code = reason_code(demand, usual, result, depth, bound, now_ms, emulated=self._emulated)
        self._fill_receipt(job, result, code, predicted, now_ms)
        self._open(job, demand, result, now_ms)
        job.stream.size_bytes += result.size_bytes
        self._job = None
        self._parts.emit(Answered(request))
        if job.buffer:
            self._remember(job, job.buffer, demand, result, CodedFrame(announcement, data, ends), now_ms)

    def failed(self, error: Exception, now_ms: float) -> None:
        job, self._job = self._job, None
        assert job is not None
        self._skip(job.request, "failed", str(error), now_ms)
        self._parts.emit(Answered(job.request, error))

    def answered(self, subscriber: Subscriber, ack: link_pb2.Ack, frame: OpenFrame, now_ms: float) -> None:
        name = frame.announcement.stream
        stream, buffer = self.streams.get(name), self.buffers.get(name)
        if stream and stream.camera and frame.announcement.camera.id == stream.camera.id:
            stream.lacking_camera.discard(subscriber)
        if buffer and buffer.answered(subscriber, ack, now_ms):
            self._prepare(buffer, PublishRequest(name, 0, 0, now_ms), now_ms)

    def group(self, audience: Sequence[Subscriber], sinr_db: float | None, now_ms: float) -> Group:
        """On the emulated link, a receiver without an SINR loses blocks as it would at the assumed one."""
        if sinr_db is not None:
            return Group.of({"": sinr_db})
        reports = {each.name: report for each in audience if (report := each.sinr_db(now_ms)) is not None}
        if self._emulated and reports:
            reports = dict.fromkeys((each.name for each in audience), ASSUMED_SINR_DB) | reports
        return Group.of(reports)

    def _encode(self, job: _Job, order: EncodeOrder, now_ms: float) -> None:
        job.order, job.ordered_ms = order, now_ms
        reference = job.buffer.stream_of(job.reference) if job.buffer and job.reference else None
        self._parts.emit(
            Encode(job.request, order.depth, order.max_bytes, job.buffer, reference, job.disposable)
        )

    def _prepare(self, buffer: ReferenceBuffer, request: PublishRequest, now_ms: float) -> None:
        if not (self._job or self.waiting) and (
            likely := buffer.selector.choose(*self._split(request, now_ms), now_ms)
        ):
            self._parts.emit(PrepareReference(buffer, buffer.stream_of(likely)))

    def _announcement(
        self, request: PublishRequest, stream: StreamState, now_ms: float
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
        if stream.camera is None or stream.camera.calibration != request.calibration:
            self._cameras += 1
            audience = self._parts.registry.audience(request.stream)
            camera = link_pb2.Camera(id=self._cameras, calibration=request.calibration)
            stream.set_camera(camera, audience, now_ms)
            self._parts.emit(SendDownlink(audience, link_pb2.Downlink(cameras=[camera]).SerializeToString()))
        assert stream.camera is not None
        announcement.camera_id = stream.camera.id
        if stream.must_repeat_camera(now_ms):
            announcement.camera.CopyFrom(stream.camera)
        return announcement

    def _served(self, stream: str) -> list[Subscriber]:
        return [each for each in self._parts.registry.audience(stream) if not each.lacks_model]

    def _uncovered(
        self, request: PublishRequest, audience: Sequence[Subscriber], now_ms: float
    ) -> Collection[str]:
        return self._parts.carrier.uncovered(audience, self.group(audience, request.sinr_db, now_ms))

    def _split(self, request: PublishRequest, now_ms: float) -> tuple[list[Subscriber], list[Subscriber]]:
        """The covered receivers, and the rest."""
        audience = self._served(request.stream)
        names = self._uncovered(request, audience, now_ms)
        return [each for each in audience if each.name not in names], [
            each for each in audience if each.name in names
        ]

    def _demand(self, job: _Job, menu: Menu, now_ms: float) -> FrameDemand:
        request, audience = job.request, self._served(job.request.stream)
        group = self.group(audience, request.sinr_db, now_ms)
        uncovered = self._parts.carrier.uncovered(audience, group)
        allowed_ms = time_allowed_ms(job.announcement)
        allowed_ms = max(
            allowed_ms - self._parts.costs.hand_over_ms(request.height, request.width), allowed_ms / 2, 1e-3
        )
        encode = self.encode_times[job.reference is not None].estimate
        decoders = [each.decode for each in audience if each.decode and each.name not in uncovered]
        hopeless_factor = (allowed_ms - encode.factor * menu.encode_ms[0]) / max(menu.decode_ms[0], 1e-3)
        live = [each for each in self.streams.values() if each is job.stream or each.is_live(now_ms)]
        frames_per_ms = sum(1 / each.interval_ms for each in live)
        return FrameDemand(
            request.receipt.frame,
            job.policy,
            request.received_ms,
            allowed_ms,
            group,
            job.flows,
            encode,
            _slowest_in_time(decoders, hopeless_factor),
            job.detect_ms,
            len(live),
            1 / frames_per_ms if frames_per_ms else max(allowed_ms, 1000.0),
            job.stream.is_backlogged(now_ms),
            request.max_bytes,
            self.settings.max_kbps,
            audience,
            uncovered,
            job.announcement,
            len(request.metadata) + (request.pose.ByteSize() if request.pose else 0),
        )

    def _plan_for_boxes(self, job: _Job, demand: FrameDemand, menu: Menu, now_ms: float) -> None:
        """Keeps time for the slowest covered detector that depth 1 is expected to leave time for."""
        detectors = [
            each.detect_ms for each in demand.audience if each.detect_ms and each.name not in demand.uncovered
        ]
        if not detectors or job.policy.name != "reliable" or is_expired(job.announcement):
            return
        detectors.sort(key=lambda each: each.factor)
        for detect_ms in dict.fromkeys((detectors[-1], detectors[len(detectors) // 2], detectors[0])):
            if self._parts.carrier.has_time(demand, menu, detect_ms.factor, now_ms):
                demand.detect_ms = job.detect_ms = detect_ms
                job.announcement.boxes_planned = True
                return
        job.lacks_time_for_boxes = True

    def _fill_receipt(self, job: _Job, sent: Dispatch, code: str, predicted: bool, now_ms: float) -> None:
        receipt, request = job.request.receipt, job.request
        receipt.depth, receipt.sent_depth, receipt.size_bytes = sent.depth, sent.sent_depth, sent.size_bytes
        receipt.queue_ms, receipt.encode_ms = job.started_ms - request.received_ms, now_ms - job.started_ms
        receipt.expected_latency_ms, receipt.predicted, receipt.flows = (
            sent.expected_latency_ms,
            predicted,
            job.flows,
        )
        receipt.receivers, receipt.reason_code = len(self._parts.registry.audience(request.stream)), code
        receipt.boxes_planned = job.detect_ms is not None
        if sent.group_sinr_db is not None:
            receipt.group_sinr_db = sent.group_sinr_db
        if self._served(request.stream):
            hopeless = code == "expired" or not sent.depth
            receipt.chance = 0.0 if hopeless else self._parts.calibrator.corrected(sent.chance)
        receipt.reason = explain(receipt, sent.reason, lacks_time_for_boxes=job.lacks_time_for_boxes)

    def _open(self, job: _Job, demand: FrameDemand, sent: Dispatch, now_ms: float) -> None:
        frame = self._track(job.request, demand.uncovered, now_ms, job.announcement)
        job.announcement.sent_depth = sent.sent_depth
        frame.unannounced = {each for each in demand.audience if not each.on_datagrams}
        frame.planned_chance = sent.chance if sent.depth and not is_expired(job.announcement) else None
        if unsent := set(sent.unsent):
            self._parts.tracker.drop(frame, [each for each in frame.waiting if each.name in unsent], "unsent")

    def _remember(
        self,
        job: _Job,
        buffer: ReferenceBuffer,
        demand: FrameDemand,
        sent: Dispatch,
        frame: CodedFrame,
        now_ms: float,
    ) -> None:
        """Even a frame that was not sent: it took a place in the encoder's history."""
        reference = job.reference if frame.announcement.reference_depth else None
        covered = [each for each in demand.audience if each.name not in demand.uncovered]
        decode_ms = self._parts.costs.menu(job.request.height, job.request.width, True).decode_ms[0]
        most_factor = _KEEPING_UP * demand.interval_ms / max(decode_ms, 1e-3)
        presumed = {
            each: depth
            for each in demand.audience
            if (depth := sent.presumed.get(each.name))
            and not (each.decode and each.decode.factor > most_factor)
        }
        buffer.selector.sent(
            demand.frame, reference, covered, job.started_ms, disposable=job.disposable, presumed=presumed
        )
        awaited = [each for each in covered if each not in presumed]
        buffer.keep(demand.frame, frame.data, frame.layer_ends, awaited)
        if presumed and not awaited:
            self._prepare(buffer, job.request, now_ms)

    def _skip(self, request: PublishRequest, cause: str, reason: str, now_ms: float) -> None:
        """A frame that is never sent is a miss for all who would have had it."""
        receipt = request.receipt
        receipt.reason_code, receipt.reason = cause, reason
        receipt.receivers = len(self._parts.registry.audience(request.stream))
        uncovered = self._uncovered(request, self._served(request.stream), now_ms)
        frame = self._track(request, uncovered, now_ms, link_pb2.Announcement())
        self._parts.tracker.drop(frame, frame.waiting, cause)

    def _track(
        self,
        request: PublishRequest,
        uncovered: Collection[str],
        now_ms: float,
        announcement: link_pb2.Announcement,
    ) -> OpenFrame:
        audience = self._parts.registry.audience(request.stream)
        patience_ms = max(map(self._parts.patience_ms, audience), default=0.0)
        unserved = {*uncovered, *(each.name for each in audience if each.lacks_model)}
        expires_ms = request.received_ms + request.receipt.deadline_ms + patience_ms
        frame = OpenFrame(sender_pb2.Outcome(receipt=request.receipt), announcement, expires_ms, unserved)
        self._parts.tracker.open(frame, audience, now_ms)
        return frame


def _slowest_in_time(times: list[ProcessingTime], hopeless_factor: float) -> ProcessingTime:
    """The slowest that can be in time at all: to wait for one that cannot would only cost the others."""
    if hopeful := [each for each in times if each.cautious_factor < hopeless_factor]:
        return max(hopeful, key=lambda each: each.cautious_factor)
    return min(times, key=lambda each: each.cautious_factor, default=ProcessingTime())
