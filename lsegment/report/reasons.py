"""Why a candidate was kept or dropped, in a sentence, from its row and the selector's settings alone.

The rules go by the names of terms, so a user's selector that has such a term is explained too.
"""

from collections.abc import Mapping
from typing import Any

from lsegment.report.page import figure

Values = Mapping[str, Any]


def reason(row: Values, settings: Values) -> str:
    """Empty if no rule knows."""
    if row["decision"] == "selected":
        return _why_kept(row, settings)
    if row["decision"] == "background":
        return "Its pixels are explained better as background than as an object."
    return _why_dropped(row, settings)


def _why_kept(row: Values, settings: Values) -> str:
    if (gain := row.get("expected_iou")) is not None and "penalty" in settings:
        return (
            f"Its expected IoU, {gain:.3f}, is above the penalty of {figure(settings['penalty'])}, "
            "and it repeats no better candidate."
        )
    if (change := row.get("loss_change_selected")) is not None:
        return f"Selecting it lowers the loss by {figure(-change)}, and no other choice lowers it more."
    if (gain := row.get("gain")) is not None:
        return f"The scene's log posterior is {figure(gain)} higher with it than without."
    if (least := settings.get("min_score")) is None:
        return ""
    if (score := row.get("suppressed_score")) is not None:
        return f"Its score after suppression, {score:.3f}, reaches min_score {figure(least)}."
    if (covered := row.get("covered")) is not None:
        free = f"{1 - covered:.0%} of its mask was free"
        return f"Its score, {row['score']:.3f}, reaches min_score {figure(least)}, and {free}."
    return ""


def _why_dropped(row: Values, settings: Values) -> str:
    least, overlap = settings.get("min_score"), settings.get("overlap")
    if row.get("duplicate"):
        return "It passed the penalty, but a better candidate stands for the same pixels."
    if least is not None and row["score"] < least:
        return f"Its score, {row['score']:.3f}, is below min_score {figure(least)}."
    if (gain := row.get("expected_iou")) is not None and "penalty" in settings:
        return f"Its expected IoU, {gain:.3f}, is not above the penalty of {figure(settings['penalty'])}."
    if not row["area"]:
        return "Its mask is empty."
    if (covered := row.get("covered")) == 1:
        return "Candidates before it had taken all of its mask."
    if covered is not None and overlap is not None and covered > overlap:
        return f"Candidates before it had taken {covered:.0%} of its mask, and overlap allows {overlap:.0%}."
    if (change := row.get("loss_change_selected")) is not None and change >= 0:
        return f"Selecting it would add {figure(change)} to the loss."
    if row.get("fits") == 0:
        return "The objects that were kept already explain its box, so it was not fitted."
    if row.get("fits") and change is None:
        return "Too little of it would be in view."
    if (gain := row.get("gain")) is not None and gain <= 0:
        return f"Selecting it would take {figure(-gain)} from the scene's log posterior."
    if "suppressed_score" in row:
        if (score := row["suppressed_score"]) is None:
            return "A box with a higher score suppressed it."
        if least is not None and score < least:
            return f"Its score after suppression, {score:.3f}, is below min_score {figure(least)}."
    return ""
