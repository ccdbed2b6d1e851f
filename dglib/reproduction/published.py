"""Accuracies (%) that the papers report, all with a fine-tuned ResNet-50 but for the digits'.

None was measured here. docs/methods.md has the citations.
"""

import pandas as pd

from dglib.data.benchmarks import domainnet, pacs
from dglib.reproduction.experiments import ABLATIONS, WHOLE_NETWORK

# Each row is the targets' means, their standard errors, and the paper's own average.
_TABLE_5 = {
    "erm": ([84.7, 80.8, 97.2, 79.3], [0.4, 0.6, 0.3, 1.0], 85.5),
    "doml": ([88.2, 81.7, 97.8, 79.6], [0.8, 1.2, 0.3, 0.7], 86.8),
    "mldg": ([85.5, 80.1, 97.4, 76.6], [1.4, 1.7, 0.3, 1.1], 84.9),
    "groupdro": ([83.5, 79.1, 96.7, 78.3], [0.9, 0.6, 0.3, 2.0], 84.4),
    "mixup": ([86.1, 78.9, 97.6, 75.8], [0.5, 0.8, 0.1, 1.8], 84.6),
    "coral": ([88.3, 80.0, 97.5, 78.8], [0.2, 0.5, 0.3, 1.3], 86.2),
    "mmd": ([86.1, 79.4, 96.6, 76.5], [1.4, 0.9, 0.2, 0.5], 84.6),
    "dann": ([86.4, 77.4, 97.3, 73.5], [0.8, 0.8, 0.4, 2.3], 83.6),
    "cdann": ([84.6, 75.5, 96.8, 73.5], [1.8, 0.9, 0.3, 0.6], 82.6),
    "mtl": ([87.5, 77.1, 96.4, 77.3], [0.8, 0.5, 0.8, 1.8], 84.6),
    "sagnet": ([87.4, 80.7, 97.1, 80.0], [1.0, 0.6, 0.1, 0.4], 86.3),
    "rsc": ([85.4, 79.7, 97.6, 78.2], [0.8, 1.8, 0.3, 1.2], 85.2),
}
_TABLE_6 = {
    "erm": ([58.1, 18.8, 46.7, 12.2, 59.6, 49.8], [0.3, 0.3, 0.3, 0.4, 0.1, 0.4], 40.9),
    "doml": ([60.7, 23.3, 51.2, 14.7, 63.6, 51.8], [0.8, 0.5, 0.2, 0.4, 0.4, 0.8], 44.2),
    "mldg": ([59.1, 19.1, 45.8, 13.4, 59.6, 50.2], [0.2, 0.3, 0.7, 0.3, 0.2, 0.4], 41.2),
    "groupdro": ([47.2, 17.5, 33.8, 9.3, 51.6, 40.1], [0.5, 0.4, 0.5, 0.3, 0.4, 0.6], 33.3),
    "mixup": ([55.7, 18.5, 44.3, 12.5, 55.8, 48.2], [0.3, 0.5, 0.5, 0.4, 0.3, 0.5], 39.2),
    "coral": ([59.2, 19.7, 46.6, 13.4, 59.8, 50.1], [0.1, 0.2, 0.3, 0.4, 0.2, 0.6], 41.5),
    "mmd": ([32.1, 11.0, 26.8, 8.7, 32.7, 28.9], [13.3, 4.6, 11.3, 2.1, 13.8, 11.9], 23.4),
    "dann": ([53.1, 18.3, 44.2, 11.8, 55.5, 46.8], [0.2, 0.1, 0.7, 0.1, 0.4, 0.6], 38.3),
    "cdann": ([54.6, 17.3, 43.7, 12.1, 56.2, 45.9], [0.4, 0.1, 0.9, 0.7, 0.4, 0.5], 38.3),
    "mtl": ([57.9, 18.5, 46.0, 12.5, 59.5, 49.2], [0.5, 0.4, 0.1, 0.1, 0.3, 0.1], 40.6),
    "sagnet": ([57.7, 19.0, 45.3, 12.7, 58.1, 48.8], [0.3, 0.2, 0.3, 0.5, 0.5, 0.2], 40.3),
    "rsc": ([55.0, 18.3, 44.4, 12.2, 55.7, 47.8], [1.2, 0.5, 0.6, 0.2, 0.7, 0.9], 38.9),
}
_TABLE_3 = {
    "doml": _TABLE_5["doml"],
    ABLATIONS[0]: ([87.1, 77.3, 96.3, 74.2], [0.7, 0.8, 0.5, 1.3], 83.7),
    ABLATIONS[1]: ([84.8, 80.3, 96.7, 77.1], [0.8, 1.4, 0.4, 1.2], 84.7),
    ABLATIONS[2]: ([86.1, 80.7, 97.7, 77.4], [0.7, 1.5, 0.1, 0.7], 85.5),
    ABLATIONS[3]: ([87.6, 81.2, 97.1, 77.7], [1.2, 1.0, 0.2, 0.8], 85.9),
}
_TABLES = {
    "pacs": (pacs.DOMAINS, _TABLE_5),
    "domainnet": (domainnet.DOMAINS, _TABLE_6),
    "ablations": (pacs.DOMAINS, _TABLE_3),
}
# MetaReg's supplement, Table 2.
METAREG_DIGITS = {"erm": {"20": 95.9, "60": 57.3}, WHOLE_NETWORK: {"20": 96.7, "60": 56.8}}
LONGER_ERM = 44.0  # on DomainNet after 15,000 steps, in the SWAD paper


def average(name: str, algorithm: str) -> float:
    return _TABLES[name][1][algorithm][2]


def frame(name: str) -> pd.DataFrame:
    """A table of the DOML paper, laid out like `Table.frame`."""
    domains, table = _TABLES[name]
    rows = [
        (algorithm, *cell)
        for algorithm, (means, errors, average) in table.items()
        for cell in [*zip(domains, means, errors, strict=True), (None, average, None)]
    ]
    return pd.DataFrame(rows, columns=["algorithm", "target", "mean", "se"])
