"""Real model servers on loopback, for live tests and benchmarks. `.ci/servers` installs them.

Run as a module, this downloads the models and imports them into Ollama, whose GGUF files llama.cpp then shares.
"""

import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

ROOT = Path(os.environ.get("LG_COMPACT_SERVERS", "~/.cache/lg-compact/servers")).expanduser()
SIZES = ("135M", "360M")
TERSE = ("--logit-bias", "2+9")
"""Options for llama.cpp that favour SmolLM2's end of turn. It rambles, at five tokens a second."""

# SmolLM2's own template ignores tools.
TOOL_TEMPLATE = r"""
{%- set has_system = messages[0].role == 'system' -%}
{%- if has_system or tools -%}
  {{- '<|im_start|>system\n' + (messages[0].content if has_system else 'You are a helpful assistant.') -}}
  {%- if tools -%}
    {{- '\n\nYou can call these functions:\n<tools>\n' -}}
    {%- for tool in tools -%}{{- (tool | tojson) + '\n' -}}{%- endfor -%}
    {{- '</tools>\n\nTo call one, answer like this:\n' -}}
    {{- '<tool_call>\n{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>' -}}
  {%- endif -%}
  {{- '<|im_end|>\n' -}}
{%- endif -%}
{%- for message in (messages[1:] if has_system else messages) -%}
  {%- if message.role == 'tool' -%}
    {{- '<|im_start|>user\n<tool_response>\n' + message.content + '\n</tool_response>' -}}
  {%- else -%}
    {{- '<|im_start|>' + message.role + '\n' + (message.content or '') -}}
    {%- for call in message.tool_calls or [] -%}
      {%- if message.content or not loop.first -%}{{- '\n' -}}{%- endif -%}
      {%- set arguments = call.function.arguments -%}
      {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' -}}
      {{- (arguments if arguments is string else arguments | tojson) + '}\n</tool_call>' -}}
    {%- endfor -%}
  {%- endif -%}
  {{- '<|im_end|>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- '<|im_start|>assistant\n' -}}{%- endif -%}
""".strip()

OLLAMA_TOOL_TEMPLATE = """{{- if or .System .Tools }}<|im_start|>system
{{ .System }}
{{- if .Tools }}

You can call these functions:
<tools>
{{- range .Tools }}
{"type": "function", "function": {{ .Function }}}
{{- end }}
</tools>

To call one, answer like this:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call>
{{- end }}<|im_end|>
{{ end }}
{{- range .Messages }}
{{- if eq .Role "user" }}<|im_start|>user
{{ .Content }}<|im_end|>
{{ else if eq .Role "assistant" }}<|im_start|>assistant
{{ .Content }}
{{- if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{ end }}</tool_call>
{{- end }}<|im_end|>
{{ else if eq .Role "tool" }}<|im_start|>user
<tool_response>
{{ .Content }}
</tool_response><|im_end|>
{{ end }}
{{- end }}<|im_start|>assistant
"""


def hub_name(size):
    return f"HuggingFaceTB/SmolLM2-{size}-Instruct"


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def installed(path):
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing. Run .ci/servers.")
    return path


@contextmanager
def llama_server(model="360M", window=2048, tools=True, threads=1, options=()):
    """Yield the base URL for ChatOpenAI, which ends in /v1. Without `tools` the model's own template is used."""
    port = free_port()
    command = [installed(ROOT / "llama/bin/llama-server"), "--model", _gguf(model), "--alias", f"smol{model}"]
    command += ["--host", "127.0.0.1", "--port", port, "--ctx-size", window, "--threads", threads]
    command += ["--jinja", *(["--chat-template", TOOL_TEMPLATE] if tools else []), *options]
    # Its BLAS would take every core, and threads that share a core spend their time waiting for each other.
    with _running(command, {"MKL_NUM_THREADS": str(threads)}, f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"


@contextmanager
def ollama_server(window=None):
    """Yield the base URL for ChatOllama. `window` is the server's default context length.

    It serves `smol135M` and `smol360M`, which take no tools, and `smol135M-tools` and `smol360M-tools`. Each runs on
    one thread unless a request sets `num_thread`.
    """
    url = f"http://127.0.0.1:{free_port()}"
    settings = _ollama_settings(url) | ({"OLLAMA_CONTEXT_LENGTH": str(window)} if window else {})
    with _running([installed(ROOT / "ollama/bin/ollama"), "serve"], settings, f"{url}/api/version"):
        yield url


def _ollama_settings(url):
    return {"OLLAMA_HOST": url, "OLLAMA_MODELS": str(ROOT / "models"), "OLLAMA_NO_CLOUD": "1", "OLLAMA_NOPRUNE": "1"}


def _manifest(name):
    return ROOT / "models/manifests/registry.ollama.ai/library" / name / "latest"


def _gguf(size):
    layers = json.loads(installed(_manifest(f"smol{size}")).read_text())["layers"]
    digest = next(layer["digest"] for layer in layers if layer["mediaType"].endswith(".model"))
    return ROOT / "models/blobs" / digest.replace(":", "-")


@contextmanager
def _running(command, settings, health_url):
    with tempfile.TemporaryFile() as log:
        # A group of its own, so that Ollama's runner ends with it.
        process = subprocess.Popen(
            list(map(str, command)), env=os.environ | settings, stdout=log, stderr=log, start_new_session=True
        )
        try:
            deadline = time.monotonic() + 120
            while not _answers(health_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read().decode(errors='replace')[-2000:]}")
                time.sleep(0.1)
            yield
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _answers(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


def _import_models():
    from huggingface_hub import snapshot_download

    with ollama_server() as url, tempfile.TemporaryDirectory() as scratch:

        def create(name, modelfile, *options):
            (path := Path(scratch, "Modelfile")).write_text(modelfile)
            command = [ROOT / "ollama/bin/ollama", "create", name, "--file", path, *options]
            done = subprocess.run(command, env=os.environ | _ollama_settings(url), capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[-2000:]  # the rest is its spinner

        for size in SIZES:
            if not _manifest(f"smol{size}").exists():
                # A folder of real files: Ollama refuses the links that the hub's cache is made of.
                wanted = ["config.json", "token*.json", "special_tokens_map.json", "model.safetensors"]
                folder = snapshot_download(hub_name(size), allow_patterns=wanted, local_dir=Path(scratch, size))
                create(f"smol{size}", f"FROM {folder}\nPARAMETER num_thread 1", "--quantize", "q8_0")
            create(f"smol{size}-tools", f'FROM smol{size}\nTEMPLATE """{OLLAMA_TOOL_TEMPLATE}"""')


if __name__ == "__main__":
    _import_models()
