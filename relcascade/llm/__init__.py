"""Grades pairs with a prompted LLM on an OpenAI-compatible server, and keeps its answers."""
