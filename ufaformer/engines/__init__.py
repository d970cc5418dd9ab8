"""Ways to run the one network: each takes a loaded `Network` and makes it fast on some device."""
