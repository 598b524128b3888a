"""Measure what compaction keeps, with your model, your settings and your transcripts.

`Evaluation` compares setups, as `lg-compact eval` does. The test cases and the metrics need deepeval. Importing this
package switches deepeval's telemetry off, unless `DEEPEVAL_TELEMETRY_OPT_OUT` is already set.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from lg_compact.evals.evaluation import Evaluation
from lg_compact.evals.fixtures import seeded_scenarios
from lg_compact.evals.results import Comparison, Result
from lg_compact.evals.scenario import Fact, Scenario
from lg_compact.evals.setups import Setup

os.environ.setdefault("DEEPEVAL_TELEMETRY_OPT_OUT", "1")

if TYPE_CHECKING:
    from lg_compact.evals.case import cases_of, compaction_case
    from lg_compact.evals.metrics import (
        CacheDeterminismMetric,
        ConsolidatedRecallMetric,
        FactRecallMetric,
        KeptConstraintsMetric,
        PromptReductionMetric,
        StaleValuesMetric,
        StructuralIntegrityMetric,
        metrics_for,
    )
    from lg_compact.evals.probe import ProbeMetric
else:

    def __getattr__(name: str) -> object:
        """Import deepeval only for a name that needs it, so that the command runs on a plain install."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            modules = [import_module(f"{__name__}.{module}") for module in ("case", "metrics", "probe")]
        except ModuleNotFoundError as error:
            error.add_note(f"{name} needs deepeval. Install it with: pip install deepeval")
            raise
        return next(getattr(module, name) for module in modules if hasattr(module, name))


__all__ = [
    "CacheDeterminismMetric",
    "Comparison",
    "ConsolidatedRecallMetric",
    "Evaluation",
    "Fact",
    "FactRecallMetric",
    "KeptConstraintsMetric",
    "ProbeMetric",
    "PromptReductionMetric",
    "Result",
    "Scenario",
    "Setup",
    "StaleValuesMetric",
    "StructuralIntegrityMetric",
    "cases_of",
    "compaction_case",
    "metrics_for",
    "seeded_scenarios",
]
