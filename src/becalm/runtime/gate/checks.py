"""The checks that every call passes, in the order in which they are asked."""

from becalm.runtime.gate import budgets, cancels, files, holds, leases, limits, restores, reviews, stops, tripwires
from becalm.runtime.gate.gate import Gate

gate = Gate(
    holds.Holds(),
    leases.Lease(),
    cancels.Cancel(),
    stops.Stop(),
    files.WorkspaceTurn(),
    reviews.Reviews(),
    restores.Restores(),
    tripwires.Tripwires(),
    limits.Limits(),
    budgets.Budgets(),
)
