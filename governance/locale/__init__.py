"""Each language's catalogue of translations, and its formats."""
