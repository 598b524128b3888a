"""lg_compact beside its peers: `python -m bench`. docs/benchmarks.md gives the methods."""

import os

os.environ |= {"TOKENIZERS_PARALLELISM": "false", "LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}
