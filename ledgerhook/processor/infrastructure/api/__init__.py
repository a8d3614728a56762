"""Transport-independent admin routes, which both the API and the console invoke."""
