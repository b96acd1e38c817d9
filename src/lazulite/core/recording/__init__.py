"""The tape on which operations wait, its flush, and the transaction around a step."""
