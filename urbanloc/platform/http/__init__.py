"""The HTTP service: each route parses, runs one request or query, and presents. See docs/service.md."""
