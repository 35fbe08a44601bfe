"""The layers of `oxtrace.nn`, which exports them."""
