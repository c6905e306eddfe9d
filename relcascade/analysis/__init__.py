"""Questions about published days. Each file keeps one question's query, figures and wording together."""
