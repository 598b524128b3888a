"""deepeval metrics for a compaction setup: your model, your settings, your transcripts.

Importing this switches deepeval's telemetry off, unless `DEEPEVAL_TELEMETRY_OPT_OUT` is already set.
"""

import os

os.environ.setdefault("DEEPEVAL_TELEMETRY_OPT_OUT", "1")

try:
    from lg_compact.evals.case import compaction_case
except ModuleNotFoundError as error:
    error.add_note("lg_compact.evals needs deepeval. Install it with: pip install deepeval")
    raise

from lg_compact.evals.fixtures import seeded_scenarios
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
from lg_compact.evals.scenario import Fact, Scenario

__all__ = [
    "CacheDeterminismMetric",
    "ConsolidatedRecallMetric",
    "Fact",
    "FactRecallMetric",
    "KeptConstraintsMetric",
    "ProbeMetric",
    "PromptReductionMetric",
    "Scenario",
    "StaleValuesMetric",
    "StructuralIntegrityMetric",
    "compaction_case",
    "metrics_for",
    "seeded_scenarios",
]
