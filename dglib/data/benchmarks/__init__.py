"""The named data sets. Each has one entry, in a file of its own, and a place in this list."""

from dglib.data.benchmarks.amazon import AMAZON
from dglib.data.benchmarks.colored import COLORED_MNIST
from dglib.data.benchmarks.digits import ROTATED_MNIST, ROTATED_MNIST_5K
from dglib.data.benchmarks.domainnet import DOMAINNET
from dglib.data.benchmarks.entry import Benchmark
from dglib.data.benchmarks.pacs import PACS
from dglib.data.benchmarks.photographs import OFFICE_HOME, TERRA_INCOGNITA, VLCS

BENCHMARKS: dict[str, Benchmark] = {
    each.name: each
    for each in (
        ROTATED_MNIST_5K,
        ROTATED_MNIST,
        COLORED_MNIST,
        PACS,
        VLCS,
        OFFICE_HOME,
        TERRA_INCOGNITA,
        DOMAINNET,
        AMAZON,
    )
}
