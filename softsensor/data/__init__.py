"""The data types, public sets, simulators and cleaning."""
