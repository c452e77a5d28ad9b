"""Numbers and names as the verdict and the pages write them."""

import math

from softsensor.data.record import Target

BASELINES = {
    "last_lab": "Repeating the last lab result",
    "mean": "A constant (the training mean)",
    "ridge": "Ridge regression",
}


def number(value: float | None, unit: str = "", sign: str = "", digits: int = 3) -> str:
    """To so many digits, or whole if it has more. `sign` is "+" to show it always."""
    if value is None or not math.isfinite(value):
        return "–"
    form = ",.0f" if 10**digits - 0.5 <= abs(value) < 1e7 else f"#,.{digits}g"
    shown = format(value, sign + form).rstrip(".") if value else "0"
    return f"{shown.replace('-', '−')} {unit}".strip()


def percent(share: float | None) -> str:
    """Only none is 0%, and only all is 100%."""
    if share is None or not math.isfinite(share):
        return "–"
    if 0 < share < 0.01:
        return f"{share:.1%}" if share >= 0.001 else "<0.1%"
    return f"{min(share, 0.999):.1%}" if 0.99 < share < 1 else f"{share:,.0%}"


def change(ratio: float) -> str:
    """1.08 is +8%."""
    if not math.isfinite(ratio):
        return "–"
    return f"{ratio - 1:+,.0%}".replace("-", "−") if abs(ratio - 1) > 0.005 else "0%"


def count(many: int, noun: str) -> str:
    return f"{many:,} {noun}{'' if many == 1 else 'es' if noun.endswith('ch') else 's'}"


def with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit and not name.endswith((f"({unit})", f"[{unit}]")) else name


def quality(target: Target) -> str:
    return with_unit(target.name, target.unit)
