"""Descriptions of an aircraft's situation in an air traffic controller's terms."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from cavok.env.features import Feature
from sepenv import features
from sepenv.analysis.traffic import OwnshipView, Traffic


@cache
def _index_features_by_label(intruder_count: int) -> dict[str, tuple[int, Feature]]:
    feature_table = features.build_feature_table(intruder_count)
    return {feature.label: (column, feature) for column, feature in enumerate(feature_table)}


def describe_situation(traffic: Traffic, ownship_index: int, labels: Sequence[str]) -> list[str]:
    """Describe some features and readings of one aircraft.

    Args:
        traffic: The sub-environment's traffic.
        ownship_index: The aircraft's track index.
        labels: The labels of features or readings.

    Returns:
        Distinct clauses: one for each intruder that the readings describe, and one for each feature.
    """
    view = traffic.compute_view(ownship_index)
    features_by_label = _index_features_by_label(int(traffic.params["intruders"][0]))
    clauses = []
    for label in labels:
        group = label.partition(":")[0]
        row = view.rows_by_group.get(group)
        intruder_name = None if row is None else f"aircraft {traffic.agent_ids[view.intruder_indices[row]]}"
        if group in features.TRAIL_GROUPS:
            clauses.append(_describe_trail(view, group, intruder_name))
        elif group in features.CROSSING_GROUPS:
            clauses.append(_describe_crossing(view, features.CROSSING_GROUPS.index(group), intruder_name))
        elif group in features.ORDER_GROUPS:
            clauses.append(_describe_order(view, features.ORDER_GROUPS.index(group), intruder_name))
        elif group == features.OWNSHIP_GROUP and label in features.READINGS.features.labels[: features.AHEAD_GAP]:
            clauses.append(_describe_ownship_speed(view))
        elif group != features.OWNSHIP_GROUP and intruder_name is None:
            clauses.append(f"there is no {group}")
        else:
            column, feature = features_by_label[label]
            quantity = view.observation[column] * feature.scale + feature.offset
            clauses.append(replace(feature, group=intruder_name or "the ownship").describe_value(quantity))
    return list(dict.fromkeys(clauses))


def _describe_ownship_speed(view: OwnshipView) -> str:
    speed_kt, acceleration_kt_s = view.readings[: features.AHEAD_GAP]
    if acceleration_kt_s > 0:
        trend = "speeding up"
    elif acceleration_kt_s < 0:
        trend = "slowing"
    else:
        trend = "steady"
    return f"you are at {speed_kt:.0f} kt and {trend}"


def _describe_trail(view: OwnshipView, side: str, intruder_name: str | None) -> str:
    if intruder_name is None:
        return f"no aircraft is in view {side}"
    gap_nm = max(view.get_crossing_distances(view.rows_by_group[side]))
    closing_kt = view.readings[features.AHEAD_CLOSING if side == "ahead" else features.BEHIND_CLOSING]
    trend = "at the same speed"
    if round(closing_kt):
        trend = f"{'closing' if closing_kt > 0 else 'opening'} at {abs(closing_kt):.0f} kt"
    return f"{intruder_name} is {gap_nm:.1f} NM {side} along the route, {trend}"


def _describe_crossing(view: OwnshipView, crossing_index: int, intruder_name: str | None) -> str:
    if intruder_name is None:
        return "no second crossing aircraft is in view" if crossing_index else "no crossing aircraft is in view"
    crossing = view.readings[features.FIRST_CROSSING + crossing_index * features.CROSSING_SIZE :]
    return _describe_arrival(intruder_name, crossing[features.TIME_TO_GO], crossing[features.OWNSHIP_FIRST] > 0)


def _describe_order(view: OwnshipView, order: int, intruder_name: str | None) -> str:
    if intruder_name is None:
        return f"no aircraft in view crosses {'before' if order else 'after'} you"
    minutes = view.readings[features.FIRST_ORDER_BLOCK + order * features.ORDER_SIZE + features.ORDER_TIME_TO_GO]
    return _describe_arrival(intruder_name, minutes, order == 0)


def _describe_arrival(intruder_name: str, minutes: float, is_ownship_first: bool) -> str:
    # The reading "gap" is omitted: it is a difference of distances along two routes, and would read as a separation.
    if minutes == 0:
        if is_ownship_first:
            return f"you have passed the crossing before {intruder_name}"
        return f"{intruder_name} has passed the crossing before you"
    max_minutes = features.MAX_TIME_TO_GO_MINUTES
    time_text = f"{max_minutes:.0f} min or more" if minutes >= max_minutes else f"{minutes:.1f} min"
    if is_ownship_first:
        return f"you reach the crossing before {intruder_name}, in {time_text}"
    return f"{intruder_name} reaches the crossing before you, in {time_text}"
