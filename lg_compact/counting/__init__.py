"""Token counters: a calibrated estimate, tiktoken, a Hugging Face tokenizer or a server's own."""
