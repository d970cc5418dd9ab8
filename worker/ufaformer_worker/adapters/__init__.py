"""Everything that talks to the outside: Kafka, Redis, files and image hosts."""
