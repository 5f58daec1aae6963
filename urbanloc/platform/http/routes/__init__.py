"""Each module here adds routes to the service: those of its `router` need a token, and those of its `public` do not.

A public route reads and changes no data. A GET changes none, since a viewer may send it. See `security.needs`.
"""
