"""Score a compaction setup on the four seeded scenarios, or on a transcript of yours.

python examples/evaluate.py                                # no key: digests stand in for summaries
python examples/evaluate.py --model ollama:qwen3:8b        # its summaries, and its answers to the probes
python examples/evaluate.py --transcript messages.json --settings compaction.yaml
"""

import argparse
import json
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from lg_compact import load_settings
from lg_compact.evals import ProbeMetric, Scenario, compaction_case, metrics_for, seeded_scenarios

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--model", help="a name that LangChain's init_chat_model takes")
parser.add_argument("--settings", type=Path, help="a YAML or TOML settings file")
parser.add_argument("--transcript", type=Path, help="a JSON list of OpenAI-style messages, bare or under `messages`")
arguments = parser.parse_args()

if arguments.transcript:
    saved = json.loads(arguments.transcript.read_bytes())
    messages = saved.get("messages") if isinstance(saved, dict) else saved
    scenarios = [Scenario(arguments.transcript.stem, messages).with_seeded_facts(10)]
else:
    scenarios = list(seeded_scenarios().values())

settings = {"window": 8192, **load_settings(arguments.settings)}
for scenario in scenarios:
    case = compaction_case(scenario, arguments.model, **settings)
    table = Table("Metric", "Score", "Passed", "Reason", title=Text(case.input))
    for metric in [*metrics_for(scenario), *([ProbeMetric()] if arguments.model else [])]:
        score = metric.measure(case)
        table.add_row(metric.__name__, f"{score:.2f}", "yes" if metric.success else "NO", Text(metric.reason or ""))
    Console().print(table)
