"""The search behind the `reliable` policy: promise a depth, guard its first layer, then add extras."""

import numpy as np
from numba import njit

from roadcast.radio.odds import NEEDED_DB, THRESHOLD_DB, Floats, Integers, Problem, arrival_odds, uniform_odds

_MCS_STEPS_DOWN = 6
_WORTH_SENDING = 0.1
"""An extra layer with less chance than this is not even encoded."""
_LEAST_GAIN = 1e-3
"""A deeper layer never hurts, though a profile measured on few frames may say so."""


@njit(cache=True)
def _hearing(problem: Problem, sinr_db: float, among: int) -> int:
    while among and problem.sinr_db[among - 1] < sinr_db:
        among -= 1
    return among


@njit(cache=True)
def _promise(problem: Problem, worth: Floats, top_mcs: int, audience: int, target: float) -> tuple[int, int]:
    """The best option that reaches the target, -1 if none does, and the highest MCS at which it does."""
    best, best_mcs = -1, top_mcs
    for mcs in range(top_mcs, max(top_mcs - _MCS_STEPS_DOWN, 0) - 1, -1):
        chance, _ = uniform_odds(problem, len(worth), mcs, audience)
        for option in range(len(worth)):
            if chance[option] >= target and (best < 0 or worth[option] > worth[best]):
                best, best_mcs = option, mcs
        if best == len(worth) - 1:
            break
    return best, best_mcs


@njit(cache=True)
def _rescue(problem: Problem, group_mcs: int, covered: int) -> tuple[int, int]:
    """The MCS and audience that bring the smallest option to the most receivers in time.

    A receiver in a deep fade would otherwise use up every slot with its NACKs, and all would miss.
    """
    best_mcs, best_audience, most = group_mcs, covered, 0.01
    for mcs in range(max(group_mcs - _MCS_STEPS_DOWN, 0), problem.mcs_rows.shape[1]):
        tried = 0
        for margin_db in range(-7, 4):
            audience = _hearing(problem, problem.mcs_rows[THRESHOLD_DB, mcs] + margin_db, covered)
            if audience <= most:
                break
            if audience != tried:
                tried = audience
                served = audience * uniform_odds(problem, 1, mcs, audience)[0][0]
                if served > most + 1e-3:
                    best_mcs, best_audience, most = mcs, audience, served
    return best_mcs, best_audience


@njit(cache=True)
def _add_extras(problem: Problem, worth: Floats, promised: int, mcs: Integers, audience: Integers) -> int:
    """Give the layers past `promised` the MCS that adds most quality over the group; the last one sent."""
    best_mcs, best_audience, last, most = mcs[promised], audience[promised], promised, 0.0
    for extra_mcs in range(mcs[promised], problem.mcs_rows.shape[1]):
        hearing = _hearing(problem, problem.mcs_rows[NEEDED_DB, extra_mcs], audience[promised])
        if extra_mcs == mcs[promised]:
            hearing = audience[promised]
        if hearing * (worth[-1] - worth[promised]) <= most:
            break
        mcs[promised + 1 :] = extra_mcs
        audience[promised + 1 :] = hearing
        chance, _ = arrival_odds(problem, mcs, audience)
        gain, layer = 0.0, promised
        while layer + 1 < len(worth) and chance[layer + 1] >= _WORTH_SENDING:
            layer += 1
            gain += hearing * chance[layer] * (worth[layer] - worth[layer - 1])
        if gain > most:
            best_mcs, best_audience, last, most = extra_mcs, hearing, layer, gain
    mcs[promised + 1 :] = best_mcs
    audience[promised + 1 :] = best_audience
    return last


@njit(cache=True)
def search(
    problem: Problem,
    quality: Floats,
    layered: bool,
    covered: int,
    group_mcs: int,
    guard_mcs: int,
    target: float,
) -> tuple[int, int, Integers, Integers, float, float]:
    """The promised and the last option sent, each option's MCS and audience, the chance and the air time."""
    worth = quality.copy()
    if layered:
        for layer in range(1, len(worth)):
            worth[layer] = max(worth[layer], worth[layer - 1] + _LEAST_GAIN)
    served = covered
    promised, main_mcs = _promise(problem, worth, group_mcs, served, target)
    if promised < 0:
        rescue_mcs, served = _rescue(problem, group_mcs, covered)
        promised, main_mcs = _promise(problem, worth, rescue_mcs, served, target)
    mcs, audience = np.full(len(worth), main_mcs), np.full(len(worth), served)
    if promised >= 0:
        # Spare time goes to the first layer: to survive an old report, and to reach uncovered receivers.
        for first_mcs in range(min(guard_mcs, main_mcs), main_mcs + 1):
            mcs[: 1 if layered else len(mcs)] = first_mcs
            if arrival_odds(problem, mcs[: promised + 1], audience)[0][promised] >= target:
                break
    promised = last = max(promised, 0)
    if layered and promised + 1 < len(worth):
        last = _add_extras(problem, worth, promised, mcs, audience)
    chance, air_ms = arrival_odds(problem, mcs[: promised + 1], audience)
    return promised, last, mcs, audience, chance[promised], air_ms[promised]
