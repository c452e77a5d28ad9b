"""The section of a run's page that says what knowledge the sensor was given."""

from softsensor.data.knowledge.keys import statements
from softsensor.data.record import Clock
from softsensor.report.html.blocks import Block, Table
from softsensor.report.runs.reading import Run


def knowledge_section(run: Run) -> dict[str, list[Block]]:
    """Empty if none was given."""
    if not (knowledge := getattr(run.sensor, "knowledge", None)):
        return {}
    rows = [list(line) for line in statements(knowledge, getattr(run.sensor, "clock", Clock()))]
    caption = "These were given, not learnt. The sensor keeps them whatever the data shows."
    return {"What the sensor was told": [Table("Knowledge", caption, ["Tag", "Rule"], rows)]}
