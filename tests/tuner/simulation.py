"""A GPU whose times follow from known costs, so that the tuner can be judged with no clock."""

import math
import random

from mlgraph.compiler.schedule import matmul
from mlgraph.device_profiles import FAMILIES, Costs
from mlgraph.ir.guards import Guards
from mlgraph.tuner import api, bench, probes

NVIDIA = FAMILIES["nvidia"]
# Unlike any family: it has 40 cores, is slow with its largest tile, and pays dearly for a dispatch.
_RATES = dict(FAMILIES["amd"].products.rates) | {(128, 128, 16, 8, 8): 60_000, (64, 128, 16, 8, 8): 330_000}
TRUTH = NVIDIA._replace(cores=40, products=Costs(tuple(_RATES.items()), 40.0, 0.0, 0.3, 15.0, 1e-4))


class SimulatedBench(bench.Bench):
    truth = TRUTH
    # Products with such a tile come out wrong.
    faulty = None
    noise = 0.01

    def __init__(self, backend):
        super().__init__(backend)
        self._random = random.Random(0)
        self.probes = set()

    def _product_seconds(self, problem, profile):
        tile, splits = matmul.choose(problem, self.target(profile))
        if tile[:5] == self.faulty:
            self.rejected[f"matmul {tile.rows}x{tile.columns} gave a wrong result"] = None
            return math.inf
        microseconds = matmul.cost_model(problem, self.target(self.truth))
        return 1e-6 * (3 + microseconds(matmul.Schedule(matmul.Tile(*tile[:5]), splits)))

    def exact_seconds(self, probe, profile):
        if probe.make not in (probes.product, probes.convolution):
            return 1e-3 * (256 / profile.registers) ** 0.2 * (1.5 if profile.slices_attention else 1)
        target, guards = self.target(profile), Guards({})
        (node,) = probes.tiled_products(probes.unsplit(self.case(probe).compiler, target, guards))
        return self._product_seconds(matmul.Problem.of(node, target, guards), profile)

    def differ(self, probe, profiles):
        return True

    def seconds(self, trials):
        self.probes |= trials.keys()
        self.timed += sum(map(len, trials.values()))
        return {
            probe: [self.exact_seconds(probe, x) * self._random.gauss(1, self.noise) for x in profiles]
            for probe, profiles in trials.items()
        }

    def seconds_on_zeros(self, case, profile, sizes):
        depth, columns = case.inputs["right"].shape
        problem = matmul.Problem(1, sizes["rows"], columns, depth, (case.output.data_type,), may_split=False)
        return self._product_seconds(problem, profile)


def simulate(monkeypatch, **settings):
    """Start from Intel's profile, on a simulated GPU with these settings. Gives the benches that are then made."""
    made = []

    def make(backend, _):
        made.append(SimulatedBench(backend))
        vars(made[-1]).update(settings)
        return made[-1]

    monkeypatch.setenv("MLGRAPH_PROFILE", "intel")
    monkeypatch.setattr(api, "Bench", make)
    return made
