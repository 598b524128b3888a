"""The ways into a LangGraph agent."""
