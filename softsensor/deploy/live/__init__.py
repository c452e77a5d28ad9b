"""Runs a continuous sensor against an OPC UA server."""
