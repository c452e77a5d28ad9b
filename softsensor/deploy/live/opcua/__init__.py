"""Everything that speaks OPC UA: the connection, reading, history and writing."""
