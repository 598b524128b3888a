"""Keep an agent inside its context window without losing anything."""
