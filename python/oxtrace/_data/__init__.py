"""Arrays and dtypes that come from outside."""
