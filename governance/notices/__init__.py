"""Tells owners what needs them: by email, chat and signed webhook, from an outbox."""
