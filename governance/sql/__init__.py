"""One SQL gateway, and the engines behind it."""
