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
_BIOMONI = f"{GITHUB}/VBorodina/biomoni/82737ab3633bd4fe25dde900bc44f31e61f8bede/Messdaten"
_YEAST_SUMS = {
    "F4/offline.csv": "3f2ac5ee39e5ea432604fea15f8002c4796daddf9d3186ed83ee8520d3ca1d95",
    "F4/online.CSV": "6a03d6e350b8157301b322b3f5d1619e129487a26c01d4edfd40cd4f29710418",
    "F5/offline.csv": "fd3b76930419c0dbcef25e2db39c578658f4c0602c5c28d99748b6a7fa468e0f",
    "F5/online.CSV": "b69c10efb4189d0b53563bb5a5406ddbfd517eae0ad56c9c7e17f4899398c773",
    "F6/offline.csv": "5c824c19ef538377bda80e8b020295d6a6f7dd76db82c6957db26bf10aedec6b",
    "F6/online.CSV": "a83f3e7b66aa829a49b348953a7136bb1f12f3a1bdc40d75ced597eba1b293eb",
    "F7/offline.csv": "556fbf5ad94a3e9e9f175afa2cbb620c3d19feedac96930a92c4cd395c83ba9f",
    "F7/online.CSV": "2dfcb3dbb585bdb135c1a51a9e1c664e4ac68199883e32496552c5fd2a266630",
    "F8/offline.csv": "fbe9f5fb2abf8690c9644dc6c6e1a113a0efd0cde1953386ccba1234ac40acd3",
    "F8/online.CSV": "c15d5ead29aeaa88e86c4d93174faf50c82356052f2476d5dafdb5dd1b4472cc",
}
YEAST = tuple(
    PublicFile(f"plants/yeast/{name}", f"{_BIOMONI}/{name}", digest)
    for name, digest in _YEAST_SUMS.items()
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
