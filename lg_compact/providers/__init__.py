"""What a model and its provider are: window, prices, cache rules, errors and local servers."""
