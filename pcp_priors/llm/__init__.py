"""Prior tables and concept files from a language model, through an API or a chat interface."""
