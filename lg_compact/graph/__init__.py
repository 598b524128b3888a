"""The entry points for LangGraph agents, and the functions on a stored thread."""
