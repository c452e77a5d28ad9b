"""The public continuous data sets, with the splits and inputs of the published tables."""

from dataclasses import replace

import numpy as np

from softsensor.data.clock import parse_duration
from softsensor.data.options import DataOptions
from softsensor.data.public.download import GITHUB, PublicFile
from softsensor.data.record import Clock, Lab, Readings, Record, Target
from softsensor.errors import unknown_name

LAB_DELAY = 4  # rows

_PAPER = (
    f"{GITHUB}/tonyzyl/Semisupervised-VAE-for-Regression-Application-on-Soft-Sensor/"
    "d996cb5dea412652aa27a4536566c226cb513800/data"
)
_TURBINE = f"{GITHUB}/StudentDaNewb/SP-Assignment-5/19b30ec309c2eca26e0536339366579afc572654"

DEBUTANIZER = PublicFile(
    "debutanizer/Debutanizer_Column_Data.txt",
    f"{_PAPER}/Debutanizer_Column_Data.txt",
    "b9488f0a78fa0d6afde73990212122e6a552e3b0ebfb91f048c40afbe76015a4",
)
SRU = PublicFile(
    "sru/SRU_data.txt",
    f"{_PAPER}/SRU_data.txt",
    "c7e7c34e29fa9f73657554b1bbce71f4b9537c30465a4cc069d199addd706ce3",
)
GAS_TURBINE = [
    PublicFile(f"gas_turbine/gt_{year}.csv", f"{_TURBINE}/gt_{year}.csv", sha256)
    for year, sha256 in {
        2011: "ab4b6b905cc261fa62554574ba97b6c4b53c82e6c826cb8f629ee09bf82f9e50",
        2012: "216a3bd68d003fa832fb229f37b5ec8a5acae7441118d5f8e7ff08aa18290819",
        2013: "20ff9736d776db88cc197c5b32c9745ea3741079f4cfac8a2ab76a76223aa1e6",
        2014: "eff8aead04c107c305455b338e128b5ff5382ad81521c3e323bedc98264e126b",
        2015: "8c13f655a3e9164c1d192fb756c609190562e04cb110f16add476c4d95b4c615",
    }.items()
]

DEBUTANIZER_TAGS = {
    "top_temperature": "Temperature at the top of the column",
    "top_pressure": "Pressure at the top of the column",
    "reflux_flow": "Reflux flow",
    "onward_flow": "Flow to the next process",
    "tray6_temperature": "Temperature on the sixth tray",
    "bottom_temperature_a": "Bottom temperature, first sensor",
    "bottom_temperature_b": "Bottom temperature, second sensor",
}
SRU_TAGS = {
    "mea_gas": "Flow of the gas from the washing plant, rich in H2S",
    "air_mea": "Main air flow",
    "air_mea_2": "Secondary air flow",
    "sws_gas": "Gas flow in the sour water stripping zone",
    "sws_air": "Air flow in the sour water stripping zone",
}
GAS_TURBINE_TAGS = {
    "AT": "Ambient temperature",
    "AP": "Ambient pressure",
    "AH": "Ambient humidity",
    "AFDP": "Pressure drop over the air filter",
    "GTEP": "Exhaust pressure",
    "TIT": "Turbine inlet temperature",
    "TAT": "Temperature after the turbine",
    "TEY": "Energy yield",
    "CDP": "Compressor discharge pressure",
}


def debutanizer(options: DataOptions) -> Record:
    table = np.loadtxt(DEBUTANIZER.fetch(), skiprows=1)
    record = _record(table, DEBUTANIZER_TAGS, ["C4"], options, starts=(4, 1204, 1604))
    inputs = {tag: table[:, index] for index, tag in enumerate(list(DEBUTANIZER_TAGS)[:5])}
    inputs |= {f"tray6_temperature[t-{lag}]": np.roll(table[:, 4], lag) for lag in (1, 2, 3)}
    inputs["bottom_temperature"] = table[:, 5:7].mean(axis=1)
    inputs["C4[t-4]"] = np.roll(table[:, 7], 4)
    note = (
        "The paper's inputs include the true C4 of four rows earlier on every row, whatever the "
        "label fraction. A plant with few lab results has no such input."
    )
    return _with_paper_inputs(record, inputs, note)


def sru(options: DataOptions) -> Record:
    table = np.loadtxt(SRU.fetch(), skiprows=1)
    record = _record(table, SRU_TAGS, ["H2S", "SO2"], options, starts=(9, 6009, 8009))
    inputs = {
        f"{tag}[t-{lag}]" if lag else tag: np.roll(table[:, index], lag)
        for index, tag in enumerate(SRU_TAGS)
        for lag in (0, 5, 7, 9)
    }
    return _with_paper_inputs(record, inputs)


def gas_turbine(options: DataOptions) -> Record:
    years = [np.loadtxt(file.fetch(), delimiter=",") for file in GAS_TURBINE]
    ends = np.cumsum([len(year) for year in years]).tolist()
    starts = (0, ends[1], ends[2])
    return _record(np.vstack(years), GAS_TURBINE_TAGS, ["CO", "NOX"], options, starts)


def _record(
    table: np.ndarray,
    tags: dict[str, str],
    targets: list[str],
    options: DataOptions,
    starts: tuple[int, int, int],
) -> Record:
    """`starts` holds the first labelled row of training, validation and test."""
    target = options.target or targets[-1]
    if target not in targets:
        raise unknown_name("target", target, targets)
    delay = parse_duration(options.lab_delay or str(LAB_DELAY), Clock())
    rows = np.arange(len(table))
    labelled = rows[starts[0] :]
    quality = table[labelled, len(tags) + targets.index(target)]
    return Record(
        readings=Readings(rows, table[:, : len(tags)], tuple(tags)),
        lab=Lab(labelled, labelled + delay, quality),
        target=Target(target),
        lab_delay=delay,
        validation_start=starts[1],
        test_start=starts[2],
        descriptions=tags,
    )


def _with_paper_inputs(record: Record, inputs: dict[str, np.ndarray], *notes: str) -> Record:
    rows = record.lab.sampled  # the rows before these lack the lags
    readings = Readings(rows, np.column_stack(list(inputs.values()))[rows], tuple(inputs))
    return replace(record, paper=replace(record, readings=readings, memory=1, notes=notes))
