"""The search behind the `reliable` policy.

It finds the deepest option that is safe (the promise), lowers the first layer's MCS (the guard), and fills
the slots that retransmissions will probably leave with deeper layers (the extras).
"""

import numpy as np

from roadcast.cache.deferred import deferred
from roadcast.radio.arrival import (
    NEEDED_DB,
    PAYLOAD_BYTES,
    THRESHOLD_DB,
    ArrivalModel,
    Floats,
    Integers,
    arrival_chances,
    uniform_chances,
)
from roadcast.radio.mcs import error_rate

MCS_STEPS_DOWN = 6
"""About 5 dB, at which the block error rate is negligible: a lower MCS would only take more slots."""
_LEAST_EXTRA_CHANCE = 0.1
"""An extra layer with less chance than this is not even encoded."""
_GUARD_GAIN = 0.02
"""The share of served receivers that a guard is taken to save from a fade since their last report."""
_LEAST_GAIN = 1e-3
"""The least quality that a layer is taken to add. A profile measured on few frames may show a loss."""


@deferred
def _hearing(model: ArrivalModel, sinr_db: float, among: int) -> int:
    """How many of the strongest `among` receivers have at least this SINR."""
    while among and model.sinr_db[among - 1] < sinr_db:
        among -= 1
    return among


@deferred
def _promise(
    model: ArrivalModel, utility: Floats, top_mcs: int, audience: int, target: float
) -> tuple[int, int]:
    """The best option that reaches the target, -1 if none does, and the highest MCS at which it does."""
    best, best_mcs = -1, top_mcs
    for mcs in range(top_mcs, max(top_mcs - MCS_STEPS_DOWN, 0) - 1, -1):
        chance, _ = uniform_chances(model, len(utility), mcs, audience)
        for option in range(len(utility)):
            if chance[option] >= target and (best < 0 or utility[option] > utility[best]):
                best, best_mcs = option, mcs
        if best == len(utility) - 1:
            break
    return best, best_mcs


@deferred
def _last_resort(model: ArrivalModel, group_mcs: int, covered: int) -> tuple[int, int]:
    """The MCS and audience that bring the smallest option to the most receivers in time.

    A receiver in a deep fade would otherwise use up every slot with its NACKs, and all would miss.
    """
    best_mcs, best_audience, most = group_mcs, covered, 0.01
    for mcs in range(max(group_mcs - MCS_STEPS_DOWN, 0), model.mcs_rows.shape[1]):
        tried = 0
        for margin_db in range(-7, 4):  # from what four combined copies can just decode, to nearly no loss
            audience = _hearing(model, model.mcs_rows[THRESHOLD_DB, mcs] + margin_db, covered)
            if audience <= most:
                break
            if audience != tried:
                tried = audience
                served = audience * uniform_chances(model, 1, mcs, audience)[0][0]
                if served > most + 1e-3:
                    best_mcs, best_audience, most = mcs, audience, served
    return best_mcs, best_audience


@deferred
def _first_time(model: ArrivalModel, mcs: int, first: int, stop: int) -> Floats:
    """The chance that each of these receivers gets a block from a single transmission."""
    chance = np.zeros(stop - first)
    for rank in range(first, stop):
        margin_db = model.sinr_db[rank] - model.mcs_rows[THRESHOLD_DB, mcs]
        chance[rank - first] = 1 - error_rate(margin_db, model.fading_db)
        if chance[rank - first] < 1e-3:
            break
    return chance


@deferred
def _blocks(model: ArrivalModel, size_bytes: float, mcs: int) -> int:
    return int(np.ceil(size_bytes / model.mcs_rows[PAYLOAD_BYTES, mcs]))


@deferred
def _overheard(model: ArrivalModel, mcs: int, served: int) -> float:
    """How many receivers whose NACKs go unanswered get the first layer all the same."""
    blocks, total = _blocks(model, model.size_bytes[0], mcs), 0.0
    for chance in _first_time(model, mcs, served, len(model.sinr_db)):
        total += chance**blocks
    return total


@deferred
def _add_extras(
    model: ArrivalModel, utility: Floats, promised: int, mcs: Integers, audience: Integers, main_mcs: int
) -> tuple[int, float]:
    """Give the layers past `promised` the MCS that adds most quality: the last one sent, and that gain."""
    served = audience[promised]
    best_mcs, best_audience, last, most = main_mcs, served, promised, 0.0
    for extra_mcs in range(main_mcs, model.mcs_rows.shape[1]):
        first_time = _first_time(model, extra_mcs, 0, served)
        if first_time.sum() * (utility[-1] - utility[promised]) <= most:
            break
        hearing = _hearing(model, model.mcs_rows[NEEDED_DB, extra_mcs], served)
        heard_once = first_time[:hearing].sum()
        mcs[promised + 1 :] = extra_mcs
        audience[promised + 1 :] = hearing
        chance, _ = arrival_chances(model, mcs, audience)
        # A layer's last block serves most receivers even when no slot is left to repeat it for the rest.
        unrepeated = max(first_time[:hearing].prod(), 1e-9)
        gain, layer = 0.0, promised
        while layer + 1 < len(utility) and chance[layer + 1] >= _LEAST_EXTRA_CHANCE * unrepeated:
            layer += 1
            blocks = _blocks(model, model.size_bytes[layer] - model.size_bytes[promised], extra_mcs)
            reached = heard_once
            for rank in range(hearing, served):
                reached += first_time[rank] ** blocks
            gain += reached * min(chance[layer] / unrepeated, 1.0) * (utility[layer] - utility[layer - 1])
        if gain > most:
            best_mcs, best_audience, last, most = extra_mcs, hearing, layer, gain
    mcs[promised + 1 :] = best_mcs
    audience[promised + 1 :] = best_audience
    return last, most


@deferred
def search(
    model: ArrivalModel,
    quality: Floats,
    layered: bool,
    covered: int,
    group_mcs: int,
    guard_mcs: int,
    target: float,
) -> tuple[int, int, Integers, Integers, float, float]:
    """The promised and the last option sent, each option's MCS and audience, the chance and the air time."""
    utility = quality.copy()
    if layered:
        for layer in range(1, len(utility)):
            utility[layer] = max(utility[layer], utility[layer - 1] + _LEAST_GAIN)
    served = covered
    promised, main_mcs = _promise(model, utility, group_mcs, served, target)
    if promised < 0:
        last_resort_mcs, served = _last_resort(model, group_mcs, covered)
        holding = np.sum(model.mcs_rows[NEEDED_DB] <= model.sinr_db[served - 1])
        promised, main_mcs = _promise(model, utility, max(last_resort_mcs, holding - 1), served, target)
        if promised < 0:
            main_mcs = last_resort_mcs
    mcs, audience = np.full(len(utility), main_mcs), np.full(len(utility), served)
    if promised >= 0:
        # A sturdier first layer survives an old report, and reaches receivers outside the coverage.
        for first_mcs in range(min(guard_mcs, main_mcs), main_mcs + 1):
            mcs[: 1 if layered else len(mcs)] = first_mcs
            if arrival_chances(model, mcs[: promised + 1], audience)[0][promised] >= target:
                break
    promised = last = max(promised, 0)
    if layered and promised + 1 < len(utility):
        last, gain = _add_extras(model, utility, promised, mcs, audience, main_mcs)
        if mcs[0] < main_mcs:
            # The guard and the extras want the same spare slots: whichever adds more quality has them.
            gain += utility[0] * (_overheard(model, mcs[0], served) - _overheard(model, main_mcs, served))
            bare_mcs, bare_audience = np.full(len(utility), main_mcs), np.full(len(utility), served)
            bare_last, bare_gain = _add_extras(model, utility, promised, bare_mcs, bare_audience, main_mcs)
            if bare_gain > gain + _GUARD_GAIN * utility[0] * served:
                last, mcs, audience = bare_last, bare_mcs, bare_audience
    chance, air_ms = arrival_chances(model, mcs[: promised + 1], audience)
    return promised, last, mcs, audience, chance[promised], air_ms[promised]
