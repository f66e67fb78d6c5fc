"""Generation on Triton: the client, the model that it calls, and a local server."""
