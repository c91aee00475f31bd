"""One small adapter per library. Each makes the library's side effects inert and its hidden calls visible."""
