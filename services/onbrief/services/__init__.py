"""The four model services and the runtime they share."""
