"""Results, drawn and worded for people."""
