"""Real plants' files, as their publishers saved them. They go through the ordinary reader."""

import os
from pathlib import Path

from softsensor.data.public.download import GITHUB, PublicFile
from softsensor.errors import SoftSensorError

_OPENMV = f"{GITHUB}/datasets/datapackage-factory-openMV/116ab52a4f0e52f9621cfac42ada2c417d82adb3"

TOWER = PublicFile(
    "plants/distillation-tower.csv",
    f"{_OPENMV}/distillation-tower/data/distillation-tower.csv",
    "ec8bbdb6d14aeb3332d8c1b155d4840a62351021cb1197d2989feea0d7d1fd7b",
)
DIGESTER = PublicFile(
    "plants/kamyr-digester.csv",
    f"{_OPENMV}/kamyr-digester/data/kamyr-digester.csv",
    "20dd24c4dfc131dcfba30e1b2c233318a3216f7688e14925d4f2d8c779ff096d",
)
FLOTATION = PublicFile(
    "plants/flotation.csv",
    f"{GITHUB}/rcpsilva/GramianAngularFielsFlotation/"
    "98c252af4f704cc9d13f73964d29c06b13335e40/data_cleaned.csv",
    "6d0d8a0f85c2b38b45314faf94ae2355a675b82c42c99934db9d5340607a0f15",
)
AIR = PublicFile(
    "plants/AirQualityUCI.csv",
    f"{GITHUB}/Abishek1997/Air-Quality-Prediction-over-UCI-dataset/"
    "39bd4268f7dfce341a189e6f9376b8b0fb1d7c2f/AirQualityUCI.csv",
    "c810b84beaca8194dc0ad35ca8d2eb201f0c97a10572eb5c1f02f27523e2b367",
)
WASTEWATER = PublicFile(
    "plants/wastewater-201301.txt",
    f"{GITHUB}/UGentBiomath/wwdata/d991bccb1b9303827d38c285a70b8947b0124d8b/data/201301.txt",
    "1e9879fc29efefae137a583354fa291791fb955bb184ccdd5eb50c309b5ca2cc",
)


def wafers() -> Path:
    """The PHM Society's 2016 challenge. It is 370 files, which the user packs into one."""
    path = Path(os.environ.get("SOFTSENSOR_DATA", ""), "plants/wafers.tar.xz")
    if not path.exists():
        raise SoftSensorError(
            f"There is no {path}. Get the 2016 data of github.com/akangel0307/PHM-Data-Challenge, "
            "and pack its training and test folders and both removal-rate files as wafers/."
        )
    return path
